"""What every format reads: the source of a new report, and the start of a file that may be one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.core.model.result import CellResult, Results
from harness.store import logs

HEAD_LENGTH = 1 << 20
_LONGEST_LOG_FOLDER = 45  # leaves room for a log's own name within 80 columns


@dataclass(frozen=True)
class Source:
    results: Results
    # Returns a cell's log as printable text, cut in the middle to about this many bytes, or "" if
    # there is no log.
    log: Callable[[CellResult, int], str] = lambda cell, most_bytes: ""
    metrics: bool = False  # also show metrics for scenarios that define none
    folder: Path | None = None  # what the logs' paths are relative to
    colour: bool = False


def with_whole_log_paths(results: Results, folder: Path | None) -> Results:
    """Return the results with `folder` before each log's path, unless that would be too long."""
    fits = len(str(folder)) <= _LONGEST_LOG_FOLDER
    return logs.under(results, folder) if folder and fits else results


def head_of(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(HEAD_LENGTH)


def starts_with(pattern: str) -> Callable[[Path], bool]:
    """Return a test of whether a file starts with a pattern, in which `.` matches line breaks."""
    return lambda path: bool(re.match(pattern, head_of(path), re.DOTALL))
