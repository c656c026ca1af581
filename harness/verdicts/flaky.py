"""What clean attempts say of a failure that strikes only now and then."""

import itertools
from collections.abc import Iterator

CONFIDENCE = 0.95


def rate_ruled_out(clean: int) -> float:
    """A failure that strikes more often would have shown in so many attempts, at `CONFIDENCE`."""
    return float(1 - (1 - CONFIDENCE) ** (1 / clean))


def chance_of_missing(clean: int, failures: int, passes: int) -> float:
    """That a cell which has the failure passes so many attempts in a row.

    `failures` and `passes` are the attempts of the cells that are known to have it. Leave the
    first failure out: it is why anyone looked. Every rate is taken as equally likely before them.
    """
    return next(itertools.islice(_chances(failures, passes), clean, None))


def attempts_for(chance: float, failures: int, passes: int, most: int) -> int:
    """The fewest, up to `most`, at which `chance_of_missing` is down to `chance`."""
    chances = enumerate(_chances(failures, passes))
    return next(count for count, left in chances if left <= chance or count == most)


def _chances(failures: int, passes: int) -> Iterator[float]:
    chance = 1.0
    for count in itertools.count(1):
        yield chance
        chance *= (passes + count) / (passes + failures + count + 1)
