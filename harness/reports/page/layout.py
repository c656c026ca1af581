"""Finds the dimensions on which a scenario's cells differ, and the grid's initial layout."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.model.axes import FRAMEWORKS, STACK_AXES
from harness.core.model.result import CellResult
from harness.core.text import value_text

_LACKING = "\N{EN DASH}"
_MOST_WITH_WORDS = 200  # cells; a larger grid starts as symbols alone
_MOST_COLUMNS = {True: 8, False: 40}  # with words, and without
_FEW_ROWS = 16
_LEAST_FILLED = 0.4

# Empty where a cell lacks the axis, which is not the same as an `env` left unset.
_Value = tuple[str | None, ...]


@dataclass(frozen=True)
class Dimension:
    """An axis, or another property that is needed to give each cell its own place in the grid."""

    name: str
    labels: list[str]
    places: list[int]  # for each cell, the index of its label
    lacking: int | None  # the index of the label for cells that lack this axis


@dataclass(frozen=True)
class Layout:
    dimensions: list[Dimension]  # those that vary
    constants: dict[str, str]
    columns: list[int]  # the dimensions that go across; the others go down
    words: bool


def lay_out(cells: Sequence[CellResult]) -> Layout:
    names, table = _values(cells)
    every = [_dimension(name, index, table) for index, name in enumerate(names)]
    varying = [each for each in every if len(each.labels) > 1]
    # An axis of the stack reads best first, next to what follows from it.
    varying.sort(key=lambda each: (*STACK_AXES, each.name).index(each.name))
    constants = {each.name: each.labels[0] for each in every if len(each.labels) == 1}
    words = len(cells) <= _MOST_WITH_WORDS
    return Layout(varying, constants, _columns(varying, len(cells), _MOST_COLUMNS[words]), words)


def _values(cells: Sequence[CellResult]) -> tuple[list[str], list[tuple[_Value, ...]]]:
    names = list(dict.fromkeys(axis for cell in cells for axis in cell.axes))
    table: list[tuple[_Value, ...]] = [
        tuple((cell.axes[name],) if name in cell.axes else () for name in names) for cell in cells
    ]
    if len({cell.device for cell in cells}) > 1:
        names.append("device")
        table = [(*row, (cell.device,)) for row, cell in zip(table, cells, strict=True)]
    if len(set(table)) < len(table):
        names.append("copy")
        seen: Counter[tuple[_Value, ...]] = Counter()
        for index, row in enumerate(table):
            seen[row] += 1
            table[index] = (*row, (str(seen[row]),))
    return names, table


def _dimension(name: str, index: int, table: Sequence[tuple[_Value, ...]]) -> Dimension:
    order = _in_matrix_order(index, table)
    place = {value: position for position, value in enumerate(order)}
    labels = [value_text(value[0]) if value else _LACKING for value in order]
    return Dimension(name, labels, [place[row[index]] for row in table], place.get(()))


def _in_matrix_order(index: int, table: Sequence[tuple[_Value, ...]]) -> list[_Value]:
    """Return the values in column `index` of `table`, in the order that the matrix lists them.

    `table` has a row of axis values for each cell. If `exclude` removed a value's first cell, later
    rows still show where the value belongs.
    """
    runs: dict[tuple[_Value, ...], list[_Value]] = {}
    for row in table:
        runs.setdefault(row[:index] + row[index + 1 :], []).append(row[index])
    order: list[_Value] = []
    known: set[_Value] = set()
    for run in runs.values():
        new: list[_Value] = []
        for value in run:
            if value not in known:
                new.append(value)
            elif new:
                at = order.index(value)
                order[at:at], new = new, []
        order += new
        known.update(run)
    return order


def _columns(dimensions: Sequence[Dimension], cells: int, most: int) -> list[int]:
    """Return the indexes of the dimensions to show as the grid's columns, up to `most` columns.

    The dimension that saves the most rows is chosen first, and more follow if many rows remain.
    """

    def count(indexes: Sequence[int]) -> int:
        return len(set(zip(*(dimensions[i].places for i in indexes), strict=True))) or 1

    def rows(across: Sequence[int]) -> int:
        return count([i for i in range(len(dimensions)) if i not in across])

    def improves(across: Sequence[int]) -> bool:
        is_filled = cells >= _LEAST_FILLED * rows(across) * count(across)
        return count(across) <= most and rows(across) < rows(chosen) and is_filled

    chosen: list[int] = []
    while len(chosen) < len(dimensions) - 1 and (not chosen or rows(chosen) > _FEW_ROWS):
        movable = [
            index
            for index in reversed(range(len(dimensions)))
            if index not in chosen and dimensions[index].name not in ("image", *FRAMEWORKS)
        ]
        options = list(filter(improves, (sorted([*chosen, index]) for index in movable)))
        if not options:
            break
        chosen = min(options, key=rows)
    return chosen
