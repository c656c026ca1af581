"""Bisects along one axis.

Each step depends only on the results so far, so a search resumes by starting again.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.core.model.axes import Axes
from harness.investigate.search.examiner import Examiner


@dataclass(frozen=True)
class Culprit:
    """A passing and a failing cell along an axis. No cell between them gave an answer."""

    axis: str
    good: Axes
    bad: Axes
    skipped: tuple[Axes, ...]
    confidence: float | None
    # Other axis values that the failure was shown to need.
    given: Axes = field(default_factory=dict)
    undecided: tuple[str, ...] = ()  # the axes that could be neither ruled out nor blamed

    @property
    def is_alone(self) -> bool:
        """Return whether the passing and the failing cell differ only in this axis."""
        return {**self.good, self.axis: self.bad[self.axis]} == self.bad

    @property
    def is_exact(self) -> bool:
        return self.is_alone and not self.skipped


@dataclass(frozen=True)
class Line:
    examiner: Examiner
    axis: str
    cells: Sequence[Axes]  # They differ only in the axis, and are sorted along it.

    def crossings(self, *, explore: bool = False) -> list[Culprit]:
        """Bisect the axis, and return each place where its cells change between pass and fail.

        With `explore`, search between the first and last cell even if both give the same answer.
        """
        for inwards in (self.cells, self.cells[::-1]):
            next((cell for cell in inwards if self.examiner.fails(cell) is not None), None)
        while self._step(explore):
            pass
        return self.so_far()

    def so_far(self) -> list[Culprit]:
        """Return each place where the cells that have run so far change between pass and fail."""
        return [
            Culprit(
                self.axis,
                self.cells[good],
                self.cells[bad],
                tuple(self.cells[min(good, bad) + 1 : max(good, bad)]),
                self.examiner.confidence(self.cells[good], self._failing()),
            )
            for good, bad in self._pairs()
        ]

    def _step(self, explore: bool) -> bool:
        """Take one step of the search. Return False if there is nothing left to do."""
        examiner, cells, pairs = self.examiner, self.cells, self._pairs()
        # A pass from before the rate was known may need more attempts.
        if any(examiner.fails(cells[good]) is not False for good, _ in pairs):
            return True
        gaps = [self._untried(*sorted(pair)) for pair in pairs]
        if explore and not pairs:
            gaps = [self._untried(*pair) for pair in itertools.pairwise(self._answers())]
        if widest := max(gaps, key=len, default=None):
            examiner.fails(self._middle(widest))
            return True
        return not all(examiner.surely_passes(cells[good], self._failing()) for good, _ in pairs)

    def _answers(self) -> dict[int, bool]:
        answers = (self.examiner.seen(cell).fails for cell in self.cells)
        return {position: fails for position, fails in enumerate(answers) if fails is not None}

    def _failing(self) -> int:
        return sum(self._answers().values())

    def _pairs(self) -> list[tuple[int, int]]:
        """Return the (passing, failing) positions of neighbours among the cells that answered."""
        answers = self._answers()
        return [
            (later, earlier) if answers[earlier] else (earlier, later)
            for earlier, later in itertools.pairwise(answers)
            if answers[earlier] != answers[later]
        ]

    def _untried(self, after: int, before: int) -> list[Axes]:
        between = self.cells[after + 1 : before]
        return [cell for cell in between if self.examiner.seen(cell).is_untried]

    def _middle(self, cells: Sequence[Axes]) -> Axes:
        """Choose the next cell, near the middle.

        Prefer a cell that needs no reboot, and then a cell in the middle half that needs no build.
        """
        oracle, middle = self.examiner.oracle, (len(cells) - 1) / 2
        outwards = [cells[n] for n in sorted(range(len(cells)), key=lambda n: abs(n - middle))]
        runnable = filter(oracle.can_run_now, outwards if oracle.needs_reboots else ())
        built = filter(oracle.is_built, outwards[: len(cells) // 2 + 1])
        return next(itertools.chain(runnable, built), outwards[0])
