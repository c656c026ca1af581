"""Locks requirements as of their own time.

The framework is resolved first, as of its release. Each later requirement then moves the date
forward, and whatever was already chosen stays unless that requirement needs it changed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from harness.context import Context
from harness.model import Package
from harness.stacks import uv

# Dependencies are sometimes uploaded days after what needs them, and wheels months later.
_SLACK = timedelta(days=30)
SLACKS = (_SLACK, timedelta(days=365))
# Dependencies of old torch releases that got their first wheel years later.
_LATE_WHEELS = ("future",)


@dataclass(frozen=True)
class Need:
    requirement: str
    date: datetime | None  # when it could first be met; None where the index gives no dates
    pinned: bool = True  # otherwise it takes the framework's time, or with no framework today's


@dataclass
class Lock:
    context: Context
    python: str
    requirements: list[str] = field(default_factory=list)
    overrides: dict[str, str] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)
    provided: dict[str, str] = field(default_factory=dict)  # what conda has installed
    packages: dict[str, Package] = field(default_factory=dict)
    date: datetime | None = None

    def add(self, needs: Sequence[Need]) -> None:
        """Raises `uv.NoSolution`."""
        for date, step in self._steps(needs):
            self.date = date
            self.requirements += [need.requirement for need in step]
            self._resolve()

    def outrank_its_pins(self, pins: Mapping[str, str]) -> None:
        """Forces those of `pins` that the requirements so far forbid.

        Forcing silences every package's limits on that one, so it is done only where it must be.
        """
        for name, version in pins.items():
            if name in self.packages and self.packages[name].version != version:
                wanted = [*self.requirements, f"{name}=={version}"]
                try:
                    self._ask_uv(wanted, ["--only-binary=:all:"])
                except uv.NoSolution:
                    self.overrides[name] = version

    def _steps(self, needs: Sequence[Need]) -> Iterator[tuple[datetime | None, list[Need]]]:
        has_framework = bool(self.packages or self.provided)
        date = self.date
        if any(need.date is None for need in needs) or (has_framework and date is None):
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

    def _resolve(self) -> None:
        *earlier, last = self._tries()
        for options in earlier:
            try:
                return self._resolve_with(options)
            except uv.NoSolution:
                continue
        return self._resolve_with(last)

    def _tries(self) -> list[list[str]]:
        """Source archives come late: reading one runs its code, and installing it may compile."""
        wheels, sources = ["--only-binary=:all:"], ["--only-binary=numpy"]
        if self.date is None:
            return [wheels, sources]
        exempt = [f"--exclude-newer-package={name}=false" for name in _LATE_WHEELS]
        soon, later = (
            [f"--exclude-newer={(self.date + slack).isoformat()}", *exempt] for slack in SLACKS
        )
        return [soon + wheels, later + wheels, soon + sources, sources]

    def _resolve_with(self, options: list[str]) -> None:
        entries = self._ask_uv(self.requirements, options)
        self.packages = {
            entry["name"]: uv.package_of(entry)
            for entry in entries
            if entry["name"] not in self.provided
        }

    def _ask_uv(self, requirements: list[str], options: list[str]) -> list[dict[str, Any]]:
        return uv.resolve(
            self.context,
            requirements,
            self.python,
            options=options,
            overrides=[f"{name}=={version}" for name, version in self.overrides.items()],
            constraints=self.constraints,
            provided=self.provided,
            prefer=[package for package in self.packages.values() if not package.url],
        )


def _date_of(need: Need) -> datetime:
    assert need.date
    return need.date
