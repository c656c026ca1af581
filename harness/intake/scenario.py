"""Writes a scenario file from a parsed report, whose text is always quoted or commented."""

import builtins
import json
import re
import textwrap
from collections.abc import Iterator

from harness.core.model.outcomes import Imported
from harness.core.secrets import scrub
from harness.core.text import one_line
from harness.intake import stacks
from harness.intake.clues import is_in_the_error
from harness.intake.code import Code, code_in
from harness.intake.placeholders import placeholder
from harness.intake.reading import BugReport

# YAML treats some of these characters as line ends, and refuses the others.
_UNSAFE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)
_VARIES = re.compile(r"\S*[\d/\\]\S*|[.!] |'[^']{30,}'")
_SHORTEST_TEXT = 8
_DEFAULT_FRAMEWORK = "torch"


def write(report: BugReport, pasted: str) -> Imported | None:
    """Return the scenario for a report, or None if the report holds nothing to make one from."""
    framework = report.value("framework")
    code = code_in(pasted, framework)
    names_a_gpu = report.chosen.keys() & {"cuda", "cudnn", "gpu"}
    failed_on_gpu = report.kind in ("gpu", "start")
    if not (framework or code or names_a_gpu or failed_on_gpu):
        return None
    guessed = []
    if not framework and (code is None or code.has_framework):
        framework = _DEFAULT_FRAMEWORK
        guessed.append(f"{framework}: the report names no framework")
    if code:
        source, description = code.source, "The report's own code"
        guessed += code.guessed
    else:
        what, source = placeholder(framework or _DEFAULT_FRAMEWORK, report.text)
        description = f"Placeholder code ({what}), not the reporter's: a pass says little"
        guessed.append(f"the code: the report has none, so {what} stands in for it")
    chosen = stacks.choose(report, framework) if framework else []
    failure, doubts = _failure(report, has_code=bool(code))
    guessed += [*(note for each in chosen for note in each.guessed), *doubts]
    is_on_cpu = code and not failed_on_gpu and not _uses_a_gpu(code, framework)
    parts = [
        list(_header(report, guessed)),
        [
            f"description: {_quoted(description)}",
            "untrusted: true  # without --trust, it gets no network and none of your files",
            *(["device: cpu  # the code names no GPU"] if is_on_cpu else []),
            *([f"requires: [{', '.join(code.requires)}]"] if code and code.requires else []),
        ],
        ["snippet: |", *(f"  {line}".rstrip() for line in _escaped(source.rstrip()).split("\n"))],
        failure,
        list(_matrix(chosen)),
    ]
    return Imported(
        text="\n\n".join("\n".join(part) for part in parts if part) + "\n",
        code="report" if code else "placeholder",
        stacks=tuple((each.axes, each.why) for each in chosen),
        guessed=tuple(guessed),
    )


def _uses_a_gpu(code: Code, framework: str | None) -> bool:
    names_a_device = re.search(r"cuda|gpu|device", code.source, re.I)
    return framework not in (None, "torch") or bool(names_a_device)


def _header(report: BugReport, guessed: list[str]) -> Iterator[str]:
    lines = ["Imported from a bug report. Nothing has been run."]
    if machine := report.machines[0].label:
        lines.append(f"The reporter's machine: {machine}.")
    for line in [*lines, *(f"GUESSED {each}" for each in guessed)]:
        yield from textwrap.wrap(
            _escaped(one_line(line)), 98, initial_indent="# ", subsequent_indent="#   "
        )


def _failure(report: BugReport, *, has_code: bool) -> tuple[list[str], list[str]]:
    """Return the YAML lines for `failure`, and notes on what was guessed."""
    failure = report.failure
    if failure and failure.signal:
        return ["failure:", f"  signal: {failure.signal}"], []
    if failure and failure.kind == "hang":
        return ["failure:", "  hang: true"], []
    if not (failure and failure.text):
        return [], ["the failure: the report quotes no error, so any failure of the code counts"]
    keys = {}
    # The frameworks' own classes change their names from release to release.
    if isinstance(getattr(builtins, failure.exception or "", None), type):
        keys["exception"] = failure.exception
    if text := _stable_part(report, re.sub(rf"^{failure.exception} ?:\s*", "", failure.text)):
        keys["text"] = _quoted(text)
    doubts = []
    if failure.kind == "numbers":
        keys["text"] = _quoted("NaN")
        doubts += ["the failure: make the code raise an error that says NaN"] if has_code else []
    elif not failure.exception:
        doubts.append("the failure: its text counts only if a failed run ends with it")
    lines = [f"  {key}: {value}" for key, value in keys.items()]
    return ["failure:", *lines] if lines else [], doubts


def _stable_part(report: BugReport, error: str) -> str | None:
    """Return a part of the error without the sizes, paths and addresses that vary between runs."""
    if " " not in error:
        return error
    for seen in (each for each in report.messages if is_in_the_error(report, each)):
        matches = (found[0] for found in seen.message.pattern.finditer(error))
        words = max(matches, key=lambda match: match.count(" "), default="")
        # A library's name has digits too, but they stay.
        if words and (seen.message.cause == "library_mismatch" or not _VARIES.search(words)):
            return words
    parts = [part.strip(" :,;(=[") for part in _VARIES.split(scrub(error))]
    long_parts = (part for part in parts if len(part) >= 3 * _SHORTEST_TEXT)
    best = next(long_parts, max(parts, key=len))
    return best if len(best) >= _SHORTEST_TEXT else None


def _matrix(chosen: list[stacks.Choice]) -> Iterator[str]:
    entries = [
        "{" + ", ".join(f"{axis}: {_quoted(value)}" for axis, value in each.axes.items()) + "}"
        for each in chosen
    ]
    if entries:
        yield "matrix:\n  include:"
    for entry, each in zip(entries, chosen, strict=True):
        yield f"    - {entry.ljust(max(map(len, entries)))}  # {each.why}"


def _quoted(text: str) -> str:
    return _escaped(json.dumps(text, ensure_ascii=False))


def _escaped(text: str) -> str:
    """Replace unsafe characters with Unicode escapes, which Python and YAML strings both read."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
