"""What a bisection is asked, checked against its scenario. No I/O."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import versions
from harness.bisection import candidates
from harness.bisection.candidates import Value
from harness.errors import BadInput
from harness.files import digest
from harness.model import FRAMEWORKS, Axes, Cell, Choice, Scenario
from harness.scenario import axes
from harness.scenario.matrix import Releases, read_condition
from harness.text import likely_fix, value_text
from harness.verdicts import flaky


@dataclass(frozen=True)
class Question:
    """As the user typed it."""

    good: Sequence[str] = ()
    bad: Sequence[str] = ()
    axis: str | None = None
    skip: Sequence[str] = ()
    confidence: float | None = flaky.CONFIDENCE  # None: the failure is steady
    separates: bool = True
    restart: bool = False


@dataclass(frozen=True)
class Goal:
    """Two ends, or else one axis."""

    # The scenario's cells without the axes that are searched, each with that `axis`'s values.
    bases: Sequence[tuple[Axes, Sequence[Value]]]
    good: Axes = field(default_factory=dict)
    bad: Axes = field(default_factory=dict)
    axis: str | None = None
    listed: Mapping[str, Sequence[Value]] = field(default_factory=dict)  # by the scenario

    @property
    def searched(self) -> list[str]:
        return [self.axis] if self.axis else [a for a in self.bad if self.bad[a] != self.good[a]]

    def ends(self, base: Axes, values: Sequence[Value]) -> tuple[Axes, Axes]:
        if self.axis:
            return {self.axis: values[0], **base}, {self.axis: values[-1], **base}
        return {**self.good, **base}, {**self.bad, **base}


def name_of(question: Question, selection: Sequence[str]) -> str:
    """The same for a command that goes on with it, whatever that skips."""
    return digest(sorted(question.good), sorted(question.bad), question.axis, selection)[:6]


def with_its_values(scenario: Scenario, question: Question) -> Scenario:
    """`--axis AXIS=VALUES` takes the place of the scenario's."""
    if not question.axis or "=" not in question.axis:
        return scenario
    written = re.sub(r"=([\d.]*\d)\.\.(\d[\d.]*)$", r"=>=\1,<=\2", question.axis)
    axis, values = condition("--axis", written, scenario)
    if not axes.is_versioned(axis):
        values = [_value("--axis", axis, each) for each in written.partition("=")[2].split(",")]
    own = Choice({**scenario.matrix.axes.values, axis: tuple(values)}, "--axis")
    return replace(scenario, matrix=replace(scenario.matrix, axes=own, include=()))


def condition(flag: str, written: str, scenario: Scenario) -> tuple[str, list[Value]]:
    try:
        axis, values = read_condition(written)
    except ValueError as error:
        raise BadInput(f"{flag} {written}: {error}") from error
    return _as_the_scenario_has_it(axis, scenario), [
        axes.wheel_location(v, Path.cwd()) if v and axis in FRAMEWORKS and axes.is_wheel(v) else v
        for v in values
    ]


def goal_of(question: Question, cells: Sequence[Cell], releases: Releases) -> Goal:
    scenario = cells[0].scenario
    for written in question.skip:
        condition("--skip", written, scenario)
    listed: dict[str, list[Value]] = {}
    for axis, value in dict.fromkeys(pair for cell in cells for pair in cell.axes.items()):
        listed.setdefault(axis, []).append(value)
    if question.axis and (question.good or question.bad):
        raise BadInput("give either --axis, or --good and --bad")
    goal = _along(question.axis, cells) if question.axis else _ends(question, cells, releases)
    ends = (end for base in goal.bases for end in goal.ends(*base))
    for named in (end.keys() & set(FRAMEWORKS) for end in ends):
        if len(named) > 1:
            raise BadInput(f"a cell takes one framework, not {' and '.join(sorted(named))}")
    return replace(goal, listed=listed)


def _along(written: str, cells: Sequence[Cell]) -> Goal:
    try:
        axis = _as_the_scenario_has_it(axes.axis_name(written.partition("=")[0]), cells[0].scenario)
    except ValueError as error:
        raise BadInput(f"--axis {written}: {error}") from error
    lines: dict[frozenset[tuple[str, Value]], tuple[Axes, list[Value]]] = {}
    for cell in (cell for cell in cells if axis in cell.axes):
        base = {name: value for name, value in cell.axes.items() if name != axis}
        lines.setdefault(frozenset(base.items()), (base, []))[1].append(cell.axes[axis])
    if not lines:
        present = list(dict.fromkeys(name for cell in cells for name in cell.axes))
        fix = likely_fix(axis, present) if present else "name its values, as --axis torch=1.4..1.9"
        raise BadInput(f"--axis {written}: the matrix has no axis `{axis}`; {fix}")
    # A range of drivers is one cell, until the catalog spreads it out.
    bases = [
        (base, values)
        for base, values in lines.values()
        if len(values) > 1 or (axis == "driver" and versions.is_range(values[0] or ""))
    ]
    if not bases:
        raise BadInput(
            f"--axis {written}: no two cells differ in `{axis}` alone; list more of its values, or "
            "give --good and --bad"
        )
    return Goal(bases, axis=axis)


def _ends(question: Question, cells: Sequence[Cell], releases: Releases) -> Goal:
    if not (question.good and question.bad):
        raise BadInput(
            "give both --good and --bad, as in `--good torch=2.5.1 --bad torch=2.6.0`, or --axis"
        )
    scenario = cells[0].scenario
    good, bad = (
        _end(flag, written, scenario, releases)
        for flag, written in (("--good", question.good), ("--bad", question.bad))
    )
    for flag, end, other in (("--good", good, bad), ("--bad", bad, good)):
        for axis in [axis for axis in other if axis not in end]:
            own = {cell.axes.get(axis) for cell in cells}
            if len(own) > 1 or (own == {None} and not axis.startswith("env.")):
                raise BadInput(f"{flag} has no `{axis}`; give both ends a value for it")
            end[axis] = _exact(flag, axis, own.pop(), releases)
    builds = [axes.cuda_in_torch(end.get("torch")) for end in (good, bad)]
    if all(builds) and builds[0] != builds[1]:
        for end, cuda in zip((good, bad), builds, strict=True):
            if not axes.is_wheel(end["torch"] or ""):
                end["torch"] = (end["torch"] or "").partition("+")[0]
            end.setdefault("cuda", cuda)
    if good == bad:
        same = ", ".join(f"{axis} {value_text(value)}" for axis, value in good.items())
        raise BadInput(f"--good and --bad are the same: {same}")
    others = ({name: v for name, v in cell.axes.items() if name not in bad} for cell in cells)
    bases = {frozenset(base.items()): base for base in others}
    return Goal([(base, ()) for base in bases.values()], {axis: good[axis] for axis in bad}, bad)


def _end(
    flag: str, conditions: Sequence[str], scenario: Scenario, releases: Releases
) -> dict[str, Value]:
    end: dict[str, Value] = {}
    for written in conditions:
        axis, values = condition(flag, written, scenario)
        if axis in end or (len(values) > 1 and axes.is_versioned(axis)):
            raise BadInput(f"{flag} {written}: an end has one value of `{axis}`")
        end[axis] = _exact(flag, axis, values[0], releases)
    return end


def _exact(flag: str, axis: str, value: Value, releases: Releases) -> Value:
    if not value or not axes.is_versioned(axis) or axes.is_wheel(value):
        return value
    try:
        return candidates.exact(axis, value, releases)
    except ValueError as error:
        raise BadInput(f"{flag} {axis}={value}: {error}") from error


def _value(flag: str, axis: str, written: str) -> Value:
    try:
        return axes.axis_value(axis, None if written == "null" and "env." in axis else written)
    except ValueError as error:
        raise BadInput(f"{flag}: {error}") from error


def _as_the_scenario_has_it(axis: str, scenario: Scenario) -> str:
    choices = (scenario.matrix.axes, *scenario.matrix.include)
    own = {axes.identity(name): name for choice in choices for name in choice.values}
    return own.get(axes.identity(axis), axis)
