"""Defines `Host`, a place where jobs execute: this machine, a container engine, or Slurm nodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from harness.core.model.attempt import Attempt, Command, Job
from harness.core.model.host import Allocation, Demand, HostFacts

# Installs a stack with nothing but Python if it is missing, and returns the command that starts it.
BarePython = Callable[[], Command]


class Host(ABC):
    surveys_in_a_stack = False  # It can't start this process's Python, and uses a `BarePython`.
    limits_memory = False  # It enforces `memory` in every runtime.
    usual_jobs = 1
    name: str | None = None  # None means this machine.
    address: str | None = None  # of a container engine that was named with --host

    @abstractmethod
    def survey(self) -> HostFacts:
        """Return the driver and the GPUs that `--gpus` names, as a job would see them."""

    def allocate(self, demand: Demand) -> AbstractContextManager[Allocation | None]:
        """Reserve a node during the block. Yield None if the host has no job queue."""
        return nullcontext()

    @abstractmethod
    def execute(self, python: Command, job: Job) -> Attempt:
        """Run the job under the probe, and return what the probe saw."""

    @abstractmethod
    def attach(self, python: Command, job: Job) -> int:
        """Run the job on this process's input and output, with no probe. Return its exit code."""

    def unreachable(self) -> str | None:
        """Return why the host can take no more cells, or None if it can take them."""
        return None
