"""Selects as much of a scenario's test results as the page has room for."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.model.result import CellResult
from harness.reports import suite

# These limits are shared among all scenarios on the page.
_GROUPS, _TESTS = 60, 3000
_TESTS_OF_CELLS = 3000
_MOST_OF_A_CELL = 50
_UNFOLDED = 5
# A test outcome is styled like the most similar verdict.
_KINDS = {"passed": "passed", "failed": "hit", "error": "error", suite.ABSENT: "impossible"}


@dataclass(frozen=True)
class Names:
    first: list[str]
    folded: list[str]
    left_out: int

    @property
    def count(self) -> int:
        return len(self.first) + len(self.folded) + self.left_out


@dataclass(frozen=True)
class Shown:
    suite: suite.Suite
    groups: list[
        tuple[Names, list[dict[str, object]]]
    ]  # the first groups of the suite's `differing`
    notes: list[str]
    always_failing: Names


def shown(cells: Sequence[CellResult], scenarios: int) -> Shown | None:
    if (found := suite.of(cells)) is None:
        return None
    groups = found.differing[: max(_GROUPS // scenarios, 1)]
    most = max(_TESTS // scenarios // (len(groups) + 1), _UNFOLDED)
    labels = found.labels

    def places(group: suite.Group) -> list[dict[str, object]]:
        """Return each outcome of a group of tests, with the cells that had that outcome."""
        return [
            {
                "outcome": outcome,
                "kind": _KINDS.get(outcome, "untested"),
                "described": found.described(group, positions),
                "cells": [(found.cells[each], labels[each]) for each in positions],
            }
            for outcome, positions in group.places().items()
        ]

    return Shown(
        found,
        [(_names(group.tests, most), places(group)) for group in groups],
        found.notes(len(groups)),
        _names(found.always_failing, most),
    )


def _names(tests: Sequence[str], most: int) -> Names:
    first = suite.examples(tests, _UNFOLDED)
    folded = [test for test in suite.examples(tests, most) if test not in first]
    left_out = max(len(tests) - most, 0)
    return Names(list(map(suite.escaped, first)), list(map(suite.escaped, folded)), left_out)


def most_of_a_cell(cells: int) -> int:
    """Return how many tests each list in a cell's panel may name, on a page of this many cells."""
    return max(min(_TESTS_OF_CELLS // max(cells, 1), _MOST_OF_A_CELL), 1)
