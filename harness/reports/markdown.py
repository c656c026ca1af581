"""Quotes users' text in Markdown, so that it is shown and never interpreted. No I/O."""

import re
from collections.abc import Iterable, Sequence

from harness.core.text import one_line, printable

_LONGEST_LINE = 1000


def code(text: str) -> str:
    """Return text as inline code.

    Use this for prose too, since outside code GitHub turns names, numbers and URLs into links.
    """
    line = one_line(text, _LONGEST_LINE) or " "
    ticks = _ticks(line, 1)
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def block(text: str, language: str = "text") -> str:
    body = printable(text.replace("\r\n", "\n").replace("\r", "\n")).strip("\n")
    fence = _ticks(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def bullets(items: Iterable[str]) -> str:
    """Return a Markdown list. The items must already be Markdown, and empty ones are skipped."""
    return "\n".join(f"- {item}" for item in items if item)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table. The entries must already be Markdown."""
    lines = (heading, ["---"] * len(heading), *rows)
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def _ticks(text: str, least: int) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(least, longest + 1)
