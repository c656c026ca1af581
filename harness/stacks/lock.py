"""Locks each requirement with the dependencies that were current when it was released.

The framework is resolved first, as of its release. Each later requirement then moves the date
forward, and whatever was already chosen stays unless that requirement needs it changed.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from harness.core import versions
from harness.core.errors import HarnessError
from harness.core.model.stack import Package
from harness.stacks import solver, sources, uv

# Dependencies are sometimes uploaded days or months after what needs them.
_SLACK = timedelta(days=30)
SLACKS = (_SLACK, timedelta(days=365))


@dataclass(frozen=True)
class Need:
    requirement: str
    date: datetime | None  # when it could first be met; None where the index gives no dates
    # If false, it resolves as of the framework's date, or today with no framework.
    pinned: bool = True


@dataclass
class Lock(solver.Question):
    """A growing set of requirements for one stack, and the packages that they last resolved to."""

    has_framework: bool = False
    packages: dict[str, Package] = field(default_factory=dict)
    date: datetime | None = None
    left_open: set[str] = field(default_factory=set)  # as in `Stack`

    @property
    def releases(self) -> dict[str, str]:
        return {name: package.version for name, package in self.packages.items()}

    def add(self, needs: Sequence[Need]) -> None:
        """Add requirements in order of date and resolve them.

        Raise `uv.NoSolution` on a conflict.
        """
        for date, step in self._steps(needs):
            self.date = date
            self.requirements += [need.requirement for need in step]
            question = self._question()
            if self.packages and not self.has_framework:
                question = self._with_floors(question)
            answer = self._solve(question, date)
            self.packages = answer.packages
            self.left_open |= answer.left_open

    def conflict(self, requirements: list[str], constraints: list[str]) -> uv.NoSolution | None:
        """Return why these requirements and constraints can't be added at any date, or None."""
        question = replace(self._question(requirements, constraints), is_check_only=True)
        try:
            solver.solve(question)
        except uv.NoSolution as error:
            return error
        return None

    def override_conflicting_pins(self, pins: Mapping[str, str]) -> None:
        """Turn each pin that conflicts with the requirements so far into an override.

        An override makes uv ignore every limit on that package, so it is used only where needed.
        """
        for name, version in pins.items():
            differs = self.releases.get(name, version) != version
            if differs and self.conflict([f"{name}=={version}"], []):
                self.overrides[name] = version

    def _steps(self, needs: Sequence[Need]) -> Iterator[tuple[datetime | None, list[Need]]]:
        has_framework, date = self.has_framework, self.date
        is_of_today = date is None and bool(self.packages or self.provided)
        if is_of_today or any(need.date is None for need in needs):
            yield None, list(needs)
            return
        left = sorted((need for need in needs if has_framework or need.pinned), key=_date_of)
        while left:
            date = max(date or _date_of(left[0]), _date_of(left[0]))
            step = [need for need in left if _date_of(need) <= date + _SLACK]
            left = left[len(step) :]
            yield date, step
        if not has_framework and (open_ended := [need for need in needs if not need.pinned]):
            yield None, open_ended

    def _question(
        self, requirements: Sequence[str] = (), constraints: Sequence[str] = ()
    ) -> solver.Question:
        return replace(
            self,
            requirements=[*self.requirements, *requirements],
            constraints=[*self.constraints, *constraints],
            preferred=self.preferred | self.releases,
        )

    def _with_floors(self, question: solver.Question) -> solver.Question:
        """Return the solver's input, with a minimum version for each package not yet locked.

        Otherwise uv would take an old release of such a package in order to keep an earlier choice.
        """
        fresh = self._solve(replace(question, preferred={}), self.date)
        floors = [
            f"{name}>={versions.parse(package.version).public}"
            for name, package in fresh.packages.items()
            if name not in question.preferred
        ]
        return replace(question, constraints=[*question.constraints, *floors])

    def _solve(self, question: solver.Question, date: datetime | None) -> solver.Answer:
        """Resolve the requirements in `question`, with the releases out by shortly after `date`.

        If that fails, try a later cut-off date, and then no cut-off.
        """
        for cutoff in (date + slack for slack in SLACKS) if date else ():
            try:
                with contextlib.suppress(uv.NoSolution):
                    return solver.solve(replace(question, cutoff=cutoff))
            except HarnessError as error:
                if not sources.unreadable(error):
                    raise
        return solver.solve(question)


def _date_of(need: Need) -> datetime:
    assert need.date
    return need.date
