"""The machines that cells run on, and their GPUs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    capability: str
    index: int | None = None  # as nvidia-smi numbers it
    ordinal: int | None = None  # as CUDA numbers it in PCI bus order, with no GPU hidden


@dataclass(frozen=True)
class HostFacts:
    """A machine's driver, and the GPUs that an attempt can really reach on it."""

    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    driver_cuda: str | None = None  # the newest CUDA that the driver supports
    problem: str | None = None  # why there is no GPU
    advice: str | None = None
    name: str | None = None  # None is this machine
    libcuda: str | None = None  # libcuda's version, which differs from `driver` with cuda-compat

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(sorted({gpu.name for gpu in self.gpus}))

    @property
    def label(self) -> str:
        where = f" on {self.name}" if self.name else ""
        if not self.gpus:
            return f"No GPU found{where}: {self.problem}."
        names = ", ".join(gpu.name for gpu in self.gpus)
        return f"GPU{where}: {names}; driver {self.driver or 'of unknown version'}"


@dataclass(frozen=True)
class Demand:
    """The resources that a cell requests from a Slurm queue."""

    gpus: int
    seconds: float
    alone: bool = False
    memory: int | None = None  # in bytes, where the scenario sets `memory`


@dataclass(frozen=True)
class Allocation:
    """A Slurm job, which holds a node for all the attempts of a cell."""

    id: str
    node: str
    cpus: str
    host: HostFacts | None = None  # as seen from inside it


@dataclass(frozen=True)
class GpuMemory:
    """The memory use of a whole GPU, counting every process."""

    total_mib: int
    before_mib: int
    peak_mib: int
    # How many had the GPU open before the attempt; None if unknown.
    other_processes: int | None = None
    pooled: bool = False  # the framework reserved a memory pool up front, whatever it needed
    pool_peak_mib: float | None = None  # the peak use of that pool, if the framework reports it

    @property
    def needed_mib(self) -> float | None:
        """Return the most GPU memory that the code used, in MiB, or None if that is unknown.

        If the framework reserved a memory pool, only the part of the pool in use counts.
        """
        return self.pool_peak_mib if self.pooled else self.peak_mib - self.before_mib
