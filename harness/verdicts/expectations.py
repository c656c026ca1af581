"""Matches `expect` rules to cells, and checks whether the rules hold."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from harness.core import versions
from harness.core.errors import BadInput
from harness.core.model.axes import STACK_AXES, Axes
from harness.core.model.result import CellResult
from harness.core.model.scenario import Cell, Choice, Expectation
from harness.core.model.stack import Stack
from harness.core.model.verdict import Verdict
from harness.core.text import value_text
from harness.scenario import axes

# Gives a cell's stack, or else the verdict that says why it has none. It may ask an index.
StackOf = Callable[[Cell], Stack | Verdict]


def rule_for(cell: Cell, stack: Stack | None) -> Expectation | None:
    """Return the last `expect` rule that matches the cell, or None."""
    known, rules = _resolved(cell, stack), reversed(cell.scenario.expect)
    return next((rule for rule in rules if axes.fits(rule.where, cell.axes, known)), None)


def rule_that_may_fit(cell: Cell) -> Expectation | None:
    """Return the last `expect` rule that could match a cell whose stack is not available."""
    return next((r for r in reversed(cell.scenario.expect) if _may_fit(r.where, cell)), None)


def _resolved(cell: Cell, stack: Stack | Verdict | None) -> dict[str, str]:
    """Return the stack's exact versions by axis, so a rule can name one that the cell omits."""
    if not isinstance(stack, Stack):
        return {}
    found = {f"packages.{p.name}": p.version for p in stack.packages} | stack.axes
    return {k: v for k, v in found.items() if v and not _is_more_precise(cell.axes.get(k))}


def _is_more_precise(written: str | None) -> bool:
    """Return whether an axis value has a local version or a fourth part.

    Only the value as written keeps those, so the stack's version must not replace it.
    """
    return written is not None and ("+" in written or written.count(".") > 2)


def _axes_needing_stack(choice: Choice, cell: Cell) -> set[str]:
    """Return the axes of an `expect` rule that can be compared only with the cell's stack.

    `choice` holds the rule's axis values. For example, a cell's `latest` must be resolved first.
    """

    def needs_stack(axis: str, written: str | None) -> bool:
        wanted = list(filter(None, choice.values[axis]))
        if written in wanted or not (axis in STACK_AXES or axis.startswith("packages.")):
            return False
        if written is None:
            return axis in axes.DERIVED or axis.startswith("packages.")
        if not axes.is_versioned(axis):
            return False
        if not versions.is_series(written):
            return written in versions.MOVING or axes.is_wheel(written)
        # A series fits or fails as a whole, unless the choice names a release inside it.
        named = (number for each in wanted for number in re.findall(r"\d+(?:\.\d+)*", each))
        return any(versions.fits(written, number) for number in named)

    return {axis for axis in choice.values if needs_stack(axis, cell.axes.get(axis))}


def _may_fit(choice: Choice, cell: Cell) -> bool:
    """Return whether a rule's axis values, `choice`, match the cell wherever no stack is needed."""
    left = _axes_needing_stack(choice, cell)
    return axes.fits(Choice({a: v for a, v in choice.values.items() if a not in left}), cell.axes)


def fitting(choice: Choice, cells: Iterable[Cell], stack_of: StackOf | None) -> Iterator[Cell]:
    """Yield the cells that match `choice`, which holds the axis values of a rule.

    If only a cell's stack could tell, and that stack is not known, the cell is yielded too.
    """
    undecided = []
    for cell in (cell for cell in cells if _may_fit(choice, cell)):
        if stack_of and _axes_needing_stack(choice, cell):
            undecided.append(cell)
        else:
            yield cell
    # The likely ones come first, since a stack may have to be resolved for each.
    for cell in sorted(undecided, key=lambda cell: not axes.fits(choice, cell.axes)):
        stack = stack_of(cell) if stack_of else None
        known = _resolved(cell, stack)
        if stack in (Verdict.ERROR, Verdict.UNTESTED) or axes.fits(choice, cell.axes, known):
            yield cell


def check_rules(matrix: Sequence[Cell], stack_of: StackOf | None = None) -> None:
    """Raise `BadInput` if an `expect` rule, or one value of a rule, matches no cell.

    Without `stack_of`, a rule counts as matching if some stack could make it match.
    """
    problems = []
    for scenario in dict.fromkeys(cell.scenario for cell in matrix):
        cells = [cell for cell in matrix if cell.scenario is scenario]
        for where in (rule.where for rule in scenario.expect):
            unfit = (c for c in _each_value(where) if not any(fitting(c, cells, stack_of)))
            if choice := next(unfit, None):
                shown = [_as_seen_by(choice, cell, stack_of) for cell in cells]
                problems.append(
                    f"{where.place}: the `expect` rule for {choice_text(choice)} fits no cell, so "
                    f"it would check nothing. Correct or remove it.{axes.nearest(choice, shown)}"
                )
    if problems:
        raise BadInput("\n".join(problems))


def overridden_rules(matrix: Sequence[Cell]) -> dict[str, str]:
    """Find the rules that check nothing, since a later and more general rule fits all their cells.

    Return a sentence that says so for each of those cells, by its id.
    """
    found: dict[str, str] = {}
    for scenario in dict.fromkeys(cell.scenario for cell in matrix):
        cells = [cell for cell in matrix if cell.scenario is scenario]
        for rule, later in itertools.combinations(scenario.expect, 2):
            if _overrides(later, rule, cells):
                text = f"a later rule overrides the `expect` rule for {choice_text(rule.where)}"
                found |= {cell.id: text for cell in fitting(rule.where, cells, None)}
    return found


def _overrides(later: Expectation, rule: Expectation, cells: Sequence[Cell]) -> bool:
    """Return whether the `expect` rule `later` overrides `rule` in every cell that `rule` matches.

    `later` must also name only some of the axes that `rule` names, and want other verdicts.
    """
    is_more_general = later.where.values.keys() < rule.where.values.keys()
    if not is_more_general or later.verdicts == rule.verdicts:
        return False
    return all(axes.fits(later.where, cell.axes) for cell in fitting(rule.where, cells, None))


def _each_value(choice: Choice) -> Iterator[Choice]:
    for axis, values in choice.values.items():
        yield from (Choice({**choice.values, axis: (value,)}) for value in values)


def _as_seen_by(choice: Choice, cell: Cell, stack_of: StackOf | None) -> Axes:
    """Return the cell's axis values, for comparing with a rule's axis values, `choice`.

    If the cell may match the rule, the exact versions of the cell's stack are filled in.
    """
    stack = stack_of(cell) if stack_of and _may_fit(choice, cell) else None
    return {**cell.axes, **_resolved(cell, stack)}


def choice_text(choice: Choice) -> str:
    return ", ".join(
        f"{axis}={' or '.join(map(value_text, values))}" for axis, values in choice.values.items()
    )


def is_unexpected(cell: CellResult) -> bool:
    """Return whether a cell's verdict breaks its `expect` rule.

    Only an answer can break a rule, so `untested`, `impossible` and `error` never do.
    """
    return bool(cell.verdict and cell.verdict.is_answer and _is_unmet(cell))


def is_unchecked(cell: CellResult) -> bool:
    """Return whether a cell is `untested`, though its `expect` rule wants another verdict."""
    return cell.verdict is Verdict.UNTESTED and _is_unmet(cell)


def _is_unmet(cell: CellResult) -> bool:
    return cell.expected is not None and cell.verdict not in cell.expected
