"""The `table` format, which is the table that a terminal shows."""

import re
from pathlib import Path

from harness.reports import table
from harness.reports.signature import HEAD_LENGTH, head_of
from harness.reports.source import Source, with_whole_log_paths

# A table has no signature, so it is recognised by its machines, title, grid and summary.
_MACHINES = re.compile(r"(No GPU found|GPU)( on \S+)?: ")
_GRID = re.compile(
    r"(?m)(^|  )(passed|failed|reproduced|different|timeout|untested|impossible|error|planned"
    r"|[\d.]+ [KMG]iB)\b"
)
_SUMMARY = re.compile(
    r"(fails|reproduces) when |no cell \w+ or passed: |(none failed|not reproduced): \d"
    r"|\w+ in [\d,]+ cells?, and none passed|[\d,]+ \w+ and [\d,]+ passed; "
    r"|[\d,]+ cells? to run on "
)
_NO_CELLS = re.compile(r"No cells\.|Unfinished: [\d,]+ cells? not run\.")


def render(source: Source) -> str:
    shown = with_whole_log_paths(source.results, source.folder)
    return table.render(shown, colour=source.colour, metrics=source.metrics)


def recognises(path: Path) -> bool:
    text = head_of(path)
    blocks = text.split("\n\n")[bool(_MACHINES.match(text)) :]
    if len(blocks) < 2:
        return any(map(_NO_CELLS.match, blocks))
    is_cut = len(text) == HEAD_LENGTH
    return bool(_GRID.search(blocks[1])) and (is_cut or any(map(_SUMMARY.match, blocks[2:])))
