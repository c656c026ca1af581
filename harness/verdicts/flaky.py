"""Computes what passing attempts show about an intermittent failure."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from harness.core.model.scenario import Scenario
from harness.core.model.verdict import Verdict

CONFIDENCE = 0.95
_MARGIN = 2  # for a rate that is known from a few failures only


@dataclass(frozen=True)
class Rate:
    """Counts of failed and passed attempts in the cells that are known to have a failure.

    The first failure is left out, since it is why anyone looked.
    """

    failures: int
    passes: int

    def chances_of_missing(self) -> Iterator[float]:
        """Yield the probability that a cell with the failure passes 0, 1, 2... attempts in a row.

        The prior on the failure rate is uniform.
        """
        chance = 1.0
        for count in itertools.count(1):
            yield chance
            chance *= (self.passes + count) / (self.passes + self.failures + count + 1)


@dataclass(frozen=True)
class PassRule:
    """Decides how many passes in a row show that a cell lacks a failure, for every command.

    The risk of a false pass is shared among `cells`, the number of cells that might give one.
    """

    confidence: float | None = CONFIDENCE  # None assumes that the failure is not flaky
    least: int = 1
    most: int = 1000

    def attempts(self, rate: Rate | None, cells: int) -> int:
        return self.attempts_at_risk(rate, (1 - (self.confidence or 0)) / cells / _MARGIN)

    def attempts_at_risk(self, rate: Rate | None, risk: float) -> int:
        """Return how many attempts in a row a cell must pass to count as free of the failure.

        A cell that fails at `rate` passes that many with a probability of at most `risk`.
        """
        if self.confidence is None or rate is None:
            return self.least
        chances = enumerate(rate.chances_of_missing())
        return max(next(n for n, left in chances if left <= risk or n == self.most), self.least)

    def confidence_after(self, passes: int, rate: Rate | None, cells: int) -> float | None:
        if self.confidence is None or rate is None:
            return None
        miss = next(itertools.islice(rate.chances_of_missing(), passes, None))
        return max(1 - _MARGIN * cells * miss, 0)


def rate_ruled_out(clean: int) -> float:
    """Return the failure rate above which `clean` passes in a row are too unlikely.

    A more frequent failure would have shown in that many attempts, with probability `CONFIDENCE`.
    """
    return float(1 - (1 - CONFIDENCE) ** (1 / clean))


def ruled_out_by(scenario: Scenario, verdict: Verdict | None, attempts: int) -> float | None:
    """Return the failure rate that a cell's passing attempts rule out, rounded up.

    Return None if the cell did not pass, or if the failure is a metric. A metric is judged over all
    attempts at once, so they say nothing about a rate.
    """
    if verdict is not Verdict.PASSED or scenario.has_metric_failure:
        return None
    return math.ceil(rate_ruled_out(attempts) * 1e4 - 1e-6) / 1e4


def ruled_out_text(clean: int) -> str:
    attempts = "1 clean attempt rules" if clean == 1 else f"{clean:,} clean attempts rule"
    rate = math.ceil(rate_ruled_out(clean) * 1000 - 1e-6) / 10
    shown = f"{math.ceil(rate) if rate >= 10 else rate:g}%"
    return f"{attempts} out a failure rate above {shown}, with {CONFIDENCE:.0%} confidence"
