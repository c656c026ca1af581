"""What `harness doctor` finds."""

from dataclasses import dataclass
from typing import Literal

from harness.core.model.host import HostFacts

# `unchecked` means that the check could not run. `absent` means missing, but not needed.
Status = Literal["ok", "warning", "fault", "unchecked", "absent"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    finding: str
    fix: str | None = None


@dataclass(frozen=True)
class DoctorReport:
    summary: str
    ready: bool  # whether a cell would get a GPU
    runtime: str | None  # the runtime that a run would use
    wsl: int | None  # the version of WSL
    host: HostFacts | None  # this machine, as seen from outside any container
    checks: tuple[Check, ...]
