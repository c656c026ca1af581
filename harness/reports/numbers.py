"""Formats the cells' metrics as tables that fit a terminal."""

from collections.abc import Iterator, Sequence

from harness.core.model.result import CellResult
from harness.core.model.scenario import BUILT_IN_METRICS
from harness.core.text import axes_text, number_text, one_line, value_text, with_spread
from harness.reports.grid import aligned, fits, wrap

Column = list[str]

HEADING = "Medians, and the least to the most of the attempts:"
_WIDEST_LABEL = 40


def blocks(cells: Sequence[CellResult]) -> Iterator[list[str]]:
    measured = [cell for cell in cells if cell.metrics]
    if not measured:
        return
    labels = _labels(measured)
    tables: list[list[Column]] = [[]]
    for columns in _columns(measured):
        if tables[-1] and not fits(_lines([*labels, *tables[-1], *columns])):
            tables.append([])
        tables[-1] += columns
    yield [HEADING, *_lines([*labels, *tables[0]])]
    yield from (_lines([*labels, *table]) for table in tables[1:])
    references = dict.fromkeys(axes_text(each.of) for cell in measured for each in cell.comparisons)
    if references:
        yield wrap(f"The reference is the same cell with {', or with '.join(references)}.")


def rows(cells: Sequence[CellResult]) -> list[tuple[str, ...]]:
    """Return the metrics as one table of any width, heading first. Empty if there are none."""
    measured = [cell for cell in cells if cell.metrics]
    columns = [*_labels(measured), *(each for group in _columns(measured) for each in group)]
    return list(zip(*columns, strict=True))


def _labels(cells: Sequence[CellResult]) -> list[Column]:
    axes = dict.fromkeys(axis for cell in cells for axis in cell.axes)
    columns = [
        [axis, *(value_text(cell.axes.get(axis, "-")) for cell in cells)]
        for axis in axes
        if len({cell.axes.get(axis, "-") for cell in cells}) > 1
    ]
    return [[one_line(text, _WIDEST_LABEL) for text in column] for column in columns]


def names(cells: Sequence[CellResult]) -> list[str]:
    """Return the names of the cells' metrics: those that are compared first, built-in ones last."""
    own = [name for cell in cells for name in cell.metrics if name not in BUILT_IN_METRICS]
    built_in = [name for name in BUILT_IN_METRICS if any(name in cell.metrics for cell in cells)]
    return list(dict.fromkeys([*_compared(cells), *own, *built_in]))


def _compared(cells: Sequence[CellResult]) -> list[str]:
    return [each.name for cell in cells for each in cell.comparisons]


def _columns(cells: Sequence[CellResult]) -> Iterator[list[Column]]:
    """Yield the group of columns for each metric."""
    for name in names(cells):
        values = (
            with_spread(cell.metrics[name], cell.spread.get(name)) if name in cell.metrics else "-"
            for cell in cells
        )
        ratios = [["to reference", *(_ratio(cell, name) for cell in cells)]]
        yield [[one_line(name), *values], *(ratios if name in _compared(cells) else [])]


def _ratio(cell: CellResult, name: str) -> str:
    theirs = next((each.median for each in cell.comparisons if each.name == name), None)
    return f"{number_text(cell.metrics[name] / theirs)}x" if theirs else "-"


def _lines(columns: Sequence[Column]) -> list[str]:
    return aligned(zip(*columns, strict=True))
