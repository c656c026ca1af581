"""Finds the shortest rule that covers every reproducing cell and no passing cell.

Sets of cells are bit masks. A clause is a conjunction with at most one term for each axis. Its
bounds are values that were seen to reproduce, so it reaches no further than the evidence.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Any

from harness.core import versions
from harness.core.model.axes import Axes
from harness.scenario.axes import is_versioned

_MAX_CLAUSES = 4
_MAX_LISTED = 4  # values in one term
_MAX_SUBSETS = 3000


@dataclass(frozen=True)
class Term:
    text: str
    cells: int
    cost: int  # how many comparisons it makes


Clause = tuple[Term, ...]


class _Axis:
    def __init__(self, name: str, cells: Sequence[Axes]) -> None:
        self.name = name
        self.masks: dict[str | None, int] = {}
        for position, axes in enumerate(cells):
            self.masks[axes.get(name)] = self.masks.get(axes.get(name), 0) | 1 << position
        self.order = _in_order(name, [value for value in self.masks if value is not None])
        self.ranks = {value: rank for rank, value in enumerate(self.order)}

    def terms(self, cells: int) -> Iterator[Term]:
        """Yield the tightest conditions on this axis that hold for all of the bit mask `cells`."""
        values = [value for value, mask in self.masks.items() if mask & cells]
        if self.order and None not in values:
            values.sort(key=self.ranks.__getitem__)
            yield from self._intervals(values)
        if len(values) <= _MAX_LISTED:
            if len(values) > 1:
                text = f"({self.name} is {' or '.join(map(_shown, values))})"
            else:
                text = f"{self.name} {'is' if values[0] is None else '=='} {_shown(values[0])}"
            yield Term(text, self._mask(values), len(values))
        others = [v for v, mask in self.masks.items() if not mask & cells]
        if len(others) == 1 and len(values) > 1:
            yield Term(f"{self.name} != {_shown(others[0])}", self._mask(values), 2)

    def _intervals(self, values: list[str | None]) -> Iterator[Term]:
        order = self.order
        low, high = self.ranks[values[0]], self.ranks[values[-1]]
        if high < len(order) - 1:
            yield Term(f"{self.name} <= {order[high]}", self._mask(order[: high + 1]), 1)
        if low > 0:
            yield Term(f"{self.name} >= {order[low]}", self._mask(order[low:]), 1)
        if low < high:
            text = f"{order[low]} <= {self.name} <= {order[high]}"
            yield Term(text, self._mask(order[low : high + 1]), 2)

    def _mask(self, values: Sequence[str | None]) -> int:
        return reduce(or_, (self.masks[value] for value in values), 0)


def _shown(value: str | None) -> str:
    return "unset" if value is None else value or '""'


def _in_order(name: str, values: list[str]) -> list[str | None]:
    """Return an axis's values in order, or [] if they have no order or two compare equal."""
    key: Any = versions.parse if is_versioned(name) else float
    try:
        keys = {key(value): value for value in values}
    except ValueError:
        return []
    if len(keys) < len(values) or any(each != each for each in keys):
        return []
    return [keys[each] for each in sorted(keys)]


class _Search:
    def __init__(self, cells: Sequence[Axes], hits: int, passes: int, idle_cudnn: int) -> None:
        self.idle_cudnn = idle_cudnn
        names = dict.fromkeys(name for axes in cells for name in axes)
        axes = (_Axis(name, cells) for name in names)
        self.axes = [axis for axis in axes if len(axis.masks) > 1]
        self.hits, self.passes = hits, passes
        self.unanswered = (1 << len(cells)) - 1 & ~hits & ~passes

    def clause(self, cells: int) -> Clause | None:
        """Return the shortest clause that covers the bit mask `cells` and no passing cell.

        The shortest clause is the one with the fewest comparisons. Return None if no clause fits.
        """
        axes = (
            axis for axis in self.axes if not (axis.name == "cudnn" and self.idle_cudnn & cells)
        )
        options = [terms for axis in axes if (terms := list(axis.terms(cells)))]
        if not options or _cover([term for terms in options for term in terms]) & self.passes:
            return None
        best: Clause | None = None
        sizes = range(1, len(options) + 1)
        subsets = (each for size in sizes for each in itertools.combinations(options, size))
        for chosen in itertools.islice(subsets, _MAX_SUBSETS):
            if best and len(chosen) > _cost(best):
                break
            for clause in itertools.product(*chosen):
                if not _cover(clause) & self.passes and (
                    not best or self._rank(clause) < self._rank(best)
                ):
                    best = clause
        return best

    def _rank(self, clause: Clause) -> tuple[int, int]:
        """Return a sort key for a clause of the summary, such as `torch>=2 and cuda=12`.

        Clauses with the fewest conditions come first, then those that cover the fewest cells that
        gave no answer.
        """
        return _cost(clause), (_cover(clause) & self.unanswered).bit_count()

    def widest(self, seed: int) -> Clause | None:
        """Return a wide clause that covers the reproducing cell `seed` and no passing cell.

        The clause grows from the cell's own values, one axis value at a time.
        """
        box = [next(mask for mask in axis.masks.values() if mask & seed) for axis in self.axes]
        for number, axis in enumerate(self.axes):
            for mask in axis.masks.values():
                grown = reduce(and_, [*box[:number], box[number] | mask, *box[number + 1 :]])
                if grown & mask & self.hits and not grown & self.passes:
                    box[number] |= mask
        return self.clause(reduce(and_, box, self.hits)) or self.clause(seed)

    def rule(self) -> list[Clause] | None:
        if whole := self.clause(self.hits):
            return [whole]
        clauses: list[Clause] = []
        left = self.hits
        while left and len(clauses) < _MAX_CLAUSES:
            seeds = dict.fromkeys((left & -left, 1 << left.bit_length() - 1))
            found = [clause for seed in seeds if (clause := self.widest(seed))]
            if not found:
                return None
            clauses.append(max(found, key=lambda clause: (_cover(clause) & left).bit_count()))
            left &= ~_cover(clauses[-1])
        return None if left else sorted(clauses, key=_cover)


def _cover(clause: Sequence[Term]) -> int:
    return reduce(and_, (term.cells for term in clause))


def _cost(clause: Clause) -> int:
    return sum(term.cost for term in clause)


def separate(
    cells: Sequence[Axes], hits: int, passes: int, idle_cudnn: int = 0
) -> tuple[str, int] | None:
    """Return a rule such as "torch >= 2.5" that tells reproducing cells from passing ones.

    The rule comes with a mask of the cells that it covers. Return None if there is no short rule.
    `hits`, `passes` and `idle_cudnn` are bit masks over `cells`: those that reproduce, those that
    pass, and those in which cuDNN did no work, so that its version can't explain them.
    """
    clauses = _Search(cells, hits, passes, idle_cudnn).rule()
    if clauses is None:
        return None
    texts = [" and ".join(term.text for term in clause) for clause in clauses]
    return ", or when ".join(texts), reduce(or_, map(_cover, clauses))
