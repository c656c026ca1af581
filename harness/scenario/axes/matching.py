"""Matches cells against a choice of values, as `exclude`, `expect` and `--only` do."""

import difflib
from collections.abc import Mapping, Sequence

from harness.core import versions
from harness.core.model.axes import Axes
from harness.core.model.scenario import Choice
from harness.core.text import axes_text, value_text
from harness.scenario.axes.framework import cuda_in_torch
from harness.scenario.axes.names import is_versioned, named

_MOST_OFFERED = 20


def fits(choice: Choice, axes: Axes, resolved: Mapping[str, str] | None = None) -> bool:
    """Return whether a cell has one of the choice's values on each axis that the choice names.

    `resolved` holds the exact versions of the cell's stack, where they are known.
    """
    cuda = cuda_in_torch(axes.get("torch"))
    written = {**({"cuda": cuda} if cuda else {}), **axes}
    return all(
        any(_fits(axis, value, written.get(axis), (resolved or {}).get(axis)) for value in values)
        for axis, values in choice.values.items()
    )


def nearest(choice: Choice, cells: Sequence[Axes]) -> str:
    """Return a hint for a choice that fits no cell: the nearest cell, and the matrix's values."""
    offered = {
        axis: list(dict.fromkeys(cell[axis] for cell in cells if axis in cell))
        for axis in choice.values
    }
    offered = {axis: values for axis, values in offered.items() if values}
    distances = {
        (axis, value): min(_distance(axis, wanted, value) for wanted in choice.values[axis])
        for axis, values in offered.items()
        for value in values
    }

    def distance(cell: Axes) -> list[tuple[float, ...]]:
        each = (distances[axis, cell[axis]] if axis in cell else (5,) for axis in offered)
        return sorted(each, reverse=True)

    if not offered:
        return ""
    best = min(cells, key=distance)
    listed = (
        f"{axis} is {', '.join(map(value_text, values[:_MOST_OFFERED]))}"
        + (", ..." if values[_MOST_OFFERED:] else "")
        for axis, values in offered.items()
    )
    closest = axes_text({axis: best[axis] for axis in offered if axis in best})
    return f" Nearest: {closest}. In the matrix, {'; '.join(listed)}."


def _distance(axis: str, wanted: str | None, value: str | None) -> tuple[float, ...]:
    if _fits(axis, wanted, value, None):
        return ()
    bound = (wanted or "").partition(",")[0].strip("<>=!~.*")
    if is_versioned(axis) and value and versions.is_version(bound) and versions.is_version(value):
        return versions.distance(bound, value)
    return (4, -difflib.SequenceMatcher(None, wanted or "", value or "").ratio())


def _fits(axis: str, wanted: str | None, written: str | None, resolved: str | None) -> bool:
    actual = resolved or written
    if wanted in (written, actual):
        return True
    return wanted is not None and actual is not None and named(axis).matches(wanted, actual)
