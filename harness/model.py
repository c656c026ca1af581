"""The values that pass between the packages, in the order of the path that they take."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from harness.files import digest

Device = Literal["gpu", "cpu"]
# Flat axis names (`torch`, `packages.numpy`) to values. None is an `env` variable left unset.
Axes = Mapping[str, str | None]
# The axes that are also fields of a stack, in the order that the table shows them.
STACK_AXES = ("torch", "python", "cuda", "cudnn", "channel")


class Verdict(str, Enum):
    REPRODUCED = "reproduced"
    PASSED = "passed"
    DIFFERENT = "different"
    TIMEOUT = "timeout"
    UNTESTED = "untested"
    IMPOSSIBLE = "impossible"
    ERROR = "error"

    def __str__(self) -> str:
        return self.value

    @property
    def is_answer(self) -> bool:
        """Whether the stack asked for ran on the device asked for."""
        return self not in (Verdict.UNTESTED, Verdict.IMPOSSIBLE, Verdict.ERROR)


# Scenarios and cells


@dataclass(frozen=True)
class OutputRule:
    differs_from: Axes
    rtol: float | None  # None: a small one, and none for integers
    atol: float


@dataclass(frozen=True)
class Signature:
    """One failure sought. Every field that is set must hold."""

    text: str | None = None
    regex: str | None = None
    exception: str | None = None
    signal: str | None = None
    hang: bool = False
    output: OutputRule | None = None


@dataclass(frozen=True)
class Choice:
    """One entry of `matrix`, `exclude`, `include` or `expect`: the values given for each axis."""

    values: Mapping[str, tuple[str | None, ...]]
    place: str = ""  # `file:line`, for errors


@dataclass(frozen=True)
class Matrix:
    axes: Choice
    exclude: tuple[Choice, ...] = ()
    include: tuple[Choice, ...] = ()


@dataclass(frozen=True)
class Expectation:
    where: Choice
    verdicts: tuple[Verdict, ...] | None  # None is `any`


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    path: Path
    description: str
    report: str
    command: tuple[str, ...]
    is_command: bool  # and not a snippet or script
    files: Mapping[str, Path | bytes]  # by their path in an attempt's folder
    device: Device
    requires: tuple[str, ...]
    env: Mapping[str, str | None]
    failure: tuple[Signature, ...]  # any of them; with none, any failure of the code
    matrix: Matrix
    repeat: int
    timeout: float
    expect: tuple[Expectation, ...]
    network: bool
    memory: int | None
    shm_size: int | None


@dataclass(frozen=True)
class Cell:
    scenario: Scenario
    axes: Axes

    @cached_property
    def id(self) -> str:
        return digest(self.scenario.name, dict(self.axes))

    def group(self, name: str) -> dict[str, str | None]:
        """The `packages`, `env` or `params` axes, without their prefix."""
        prefix = name + "."
        return {k.removeprefix(prefix): v for k, v in self.axes.items() if k.startswith(prefix)}


# Stacks


@dataclass(frozen=True)
class StackRequest:
    """The part of a cell that decides what is installed."""

    platform: str
    python: str | None = None
    torch: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    channel: str | None = None
    packages: tuple[tuple[str, str], ...] = ()
    requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str
    build: str
    subdir: str
    url: str
    sha256: str
    size: int


@dataclass(frozen=True)
class Package:
    """A locked Python distribution."""

    name: str
    version: str
    sha256: tuple[str, ...]  # of each file that fits the platform
    size: int = 0  # 0 where the index doesn't say
    url: str | None = None  # only for a file that the package index doesn't serve


@dataclass(frozen=True)
class Stack:
    platform: str
    python: str
    interpreter: tuple[CondaPackage, ...]
    packages: tuple[Package, ...]
    torch: str | None = None
    channel: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    sass: tuple[str, ...] | None = None  # compiled GPU targets, where they are known
    ptx: tuple[str, ...] | None = None

    @cached_property
    def id(self) -> str:
        return digest(
            self.platform,
            self.python,
            [package.sha256 for package in self.interpreter],
            [(package.name, package.version, package.sha256) for package in self.packages],
        )

    @property
    def label(self) -> str:
        python = f"Python {self.python}"
        if self.torch:
            return f"torch {self.torch}, {python}"
        few = self.packages if len(self.packages) <= 3 else ()
        return ", ".join([*(f"{package.name} {package.version}" for package in few), python])

    @property
    def downloads(self) -> dict[str, int]:
        """File sizes by hash, so that what stacks share is counted once."""
        wheels = {package.sha256[0]: package.size for package in self.packages if package.sha256}
        return {package.sha256: package.size for package in self.interpreter} | wheels


@dataclass(frozen=True)
class Description:
    """What an installed stack says of itself."""

    python: str
    prefix: str
    packages: dict[str, str]
    modules: dict[str, dict[str, str]]  # package -> top-level module -> the folder that holds it
    torch: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    sass: tuple[str, ...] | None = None
    libraries: tuple[str, ...] = ()


# Hosts


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    capability: str
    index: int | None = None  # as nvidia-smi counts


@dataclass(frozen=True)
class Host:
    """The GPUs that an attempt can really reach."""

    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    driver_cuda: str | None = None  # the newest CUDA that the driver supports
    problem: str | None = None  # why there is no GPU
    advice: str | None = None

    @property
    def label(self) -> str:
        if not self.gpus:
            return f"No GPU found: {self.problem}."
        names = ", ".join(gpu.name for gpu in self.gpus)
        return f"GPU: {names}; driver {self.driver or 'of unknown version'}"


# Attempts


@dataclass(frozen=True)
class Job:
    """One process for the probe to run."""

    command: tuple[str, ...]
    timeout: float
    files: Mapping[str, Path | bytes] = field(default_factory=dict)
    env: Mapping[str, str | None] = field(default_factory=dict)
    watch_modules: tuple[str, ...] = ()
    prefix: str = ""  # the stack's environment
    gpus: tuple[Gpu, ...] = ()  # checked for health before it, and after a failure
    sees_gpus: bool = False  # all that `--gpus` names, unless `shared_out`
    shared_out: bool = False  # it is to see `gpus` alone
    ptx_cache: str | None = None
    network: bool = False
    memory: int | None = None
    shm_size: int | None = None


@dataclass(frozen=True)
class Raised:
    """An uncaught exception."""

    classes: tuple[str, ...]  # its class, then those that it derives from
    messages: tuple[tuple[str, str], ...]  # class and message: its own, then its causes'
    importing: tuple[str, ...] = ()  # the packages whose import it broke
    in_thread: bool = False
    in_main_process: bool = True


@dataclass(frozen=True)
class Attempt:
    """What the probe saw. It holds no judgement."""

    exit_code: int | None = 0
    signal: str | None = None
    timed_out: bool = False
    out_of_memory: bool = False
    seconds: float = 0.0
    stdout: str = ""
    stdout_cut: bool = False
    output: str = ""  # both streams
    stacks: str = ""
    raised: tuple[Raised, ...] = ()
    not_started: str | None = None
    program_in_stack: bool = False  # the command is one that the stack installed
    all_reported: bool = True  # no Python process died before its report
    python: str | None = None  # the version of the first Python process
    prefixes: tuple[str, ...] = ()  # the environments of all, but for the system's own tools
    modules: tuple[tuple[str, str], ...] = ()  # watched module, and the folder that it came from
    packages: dict[str, str] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    gpus_used: tuple[Gpu, ...] = ()
    gpu_error: str | None = None  # pending when the code ended
    unhealthy_before: str | None = None
    unhealthy_after: str | None = None
    shm_full: bool = False
    settings: dict[str, Any] = field(default_factory=dict)


# Results


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str = ""


@dataclass(frozen=True)
class StackFacts:
    """A stack as results keep it. It holds no address."""

    id: str
    python: str
    torch: str | None = None
    channel: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    download_bytes: int = 0


@dataclass(frozen=True)
class CellResult:
    scenario: str
    id: str
    axes: dict[str, str | None]
    verdict: Verdict | None  # None in a plan
    reason: str = ""
    attempts: int = 0
    hits: int = 0
    control: Verdict | None = None
    control_reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    log: str | None = None
    observed: dict[str, Any] | None = None
    device: Device = "gpu"
    stack: StackFacts | None = None
    expected: tuple[Verdict, ...] | None = None
    notes: tuple[str, ...] = ()
    fingerprint: str | None = None  # of all that the answer depends on

    def resolved(self, axis: str) -> str | None:
        """The stack's own value on an axis: as seen in the run, or else as locked."""
        seen = self.observed or {}
        if axis.startswith("packages."):
            value = (seen.get("packages") or {}).get(axis.removeprefix("packages."))
        elif axis in STACK_AXES:
            value = seen.get(axis) or getattr(self.stack, axis, None)
        else:
            value = None
        return str(value) if value else None


@dataclass(frozen=True)
class ScenarioFacts:
    name: str
    description: str = ""
    report: str = ""


@dataclass(frozen=True)
class Results:
    kind: Literal["run", "plan"]
    cells: tuple[CellResult, ...]
    scenarios: tuple[ScenarioFacts, ...] = ()
    runtime: str | None = None
    host: Host | None = None  # None where no cell asked about a GPU
    pending: tuple[str, ...] = ()  # the ids of cells that the run did not get to
    locks: dict[str, dict[str, Any]] = field(default_factory=dict)  # by stack id
    download_bytes: int | None = None
