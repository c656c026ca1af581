"""Divides the page's size budget for logs among the cells."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.model.result import CellResult
from harness.core.model.verdict import Verdict
from harness.reports.gate_status import needs_attention
from harness.reports.source import Source
from harness.verdicts import gate

BUDGET = 3 << 20  # bytes of the page
_MOST_EXAMPLES = 16
# Each round gives a group of cells up to this many KiB each, while there is room. An example is the
# first cell that has a given error.
_ROUNDS = (
    ("example", 32),
    ("failing", 2),
    ("failing", 8),
    ("passing", 2),
    ("example", 256),
    ("failing", 32),
    ("passing", 8),
    ("failing", 256),
    ("passing", 64),
)
_CUT = re.compile(r"^\[about .* left out\]$", re.MULTILINE)


@dataclass(frozen=True)
class Excerpt:
    text: str = ""
    is_whole: bool = False  # true with an empty `text` means that there is no log
    cost: int = 0


def share_out(source: Source, cells: Sequence[CellResult]) -> list[Excerpt]:
    groups = _by_need(source, cells)
    excerpts = [Excerpt()] * len(cells)
    room = BUDGET
    for group, kib in _ROUNDS:
        for index in groups[group]:
            held = excerpts[index]
            if held.is_whole:
                continue
            longer = _read(source, cells[index], kib << 10)
            if longer.cost - held.cost > room:
                break
            if longer.is_whole or longer.cost > held.cost:
                room -= longer.cost - held.cost
                excerpts[index] = longer
    return excerpts


def _by_need(source: Source, cells: Sequence[CellResult]) -> dict[str, list[int]]:
    urgent = [needs_attention(source.results, cell) for cell in cells]
    failing, passing = list[int](), list[int]()
    errors: dict[tuple[str, str, str], int] = {}
    for index in sorted(range(len(cells)), key=lambda index: not urgent[index]):
        cell = cells[index]
        has_passed = (cell.control or cell.verdict) is Verdict.PASSED
        (passing if has_passed and not gate.breaks(cell) else failing).append(index)
        if cell.log and not has_passed:
            errors.setdefault((cell.scenario, cell.reason, cell.control_reason), index)
    examples = list(errors.values())[:_MOST_EXAMPLES]
    return {"example": examples, "failing": failing, "passing": passing}


def _read(source: Source, cell: CellResult, most_bytes: int) -> Excerpt:
    text = source.log(cell, most_bytes)
    escaped = len(json.dumps(text)) - len('""') + text.count("<") * len("u003c")
    return Excerpt(text, not _CUT.search(text), escaped)
