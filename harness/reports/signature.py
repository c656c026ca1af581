"""Reads the start of a file, to tell whether it is a report that the harness wrote."""

import re
from collections.abc import Callable
from pathlib import Path

HEAD_LENGTH = 1 << 20


def head_of(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(HEAD_LENGTH)


def starts_with(pattern: str) -> Callable[[Path], bool]:
    """Return a test of whether a file starts with a pattern, in which `.` matches line breaks."""
    return lambda path: bool(re.match(pattern, head_of(path), re.DOTALL))
