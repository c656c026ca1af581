"""What the commands that choose their own cells conclude from the results."""

from dataclasses import dataclass
from typing import Literal

from harness.model import Device

# Triage

Cause = Literal["stack", "memory", "code", "undecided"]


@dataclass(frozen=True)
class Change:
    """One part that differs between two stacks. None is a part that a stack lacks."""

    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Fix:
    """A stack that was seen to pass."""

    cell: str
    axes: dict[str, str | None]
    device: Device  # that it passed on
    attempts: int
    changes: tuple[Change, ...]  # the main ones first
    command: str


@dataclass(frozen=True)
class Step:
    name: str
    cell: str


@dataclass(frozen=True)
class Triage:
    cause: Cause
    summary: str
    start: str | None = None  # the id of the failing cell; None where no cell failed
    evidence: tuple[str, ...] = ()
    fix: Fix | None = None
    next_steps: tuple[str, ...] = ()
    experiments: tuple[Step, ...] = ()


# Export


@dataclass(frozen=True)
class Removal:
    """Something private that was taken out of a bundle."""

    place: str  # a file, a variable, `command` or `setup`
    how: Literal["edited", "left out"]


@dataclass(frozen=True)
class Bundle:
    folder: str
    cell: str
    files: tuple[str, ...]
    commands: tuple[str, ...]
    removals: tuple[Removal, ...] = ()
    same_after_removals: bool | None = None  # None where they did not touch the cell
    warnings: tuple[str, ...] = ()
