"""Chooses the runtime that a run uses, and the machines that it runs on."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from harness.core.context import Context
from harness.core.engines import Engine, check_address, connect
from harness.core.errors import BadInput, HarnessError
from harness.core.model.scenario import Scenario
from harness.hosts.local import LocalHost
from harness.hosts.on_engine import EngineHost
from harness.hosts.selection import GpuRequest
from harness.running.executor import Executor
from harness.runtimes import ENGINES, FALLBACK, RUNTIMES
from harness.runtimes.base import Runtime
from harness.stacks.resolve import Resolver

if TYPE_CHECKING:
    from harness.hosts.nodes import SlurmRequest

Executors = Sequence[Executor | HarnessError]  # for each host, or why that host has none


@dataclass(frozen=True)
class Machines:
    """The runtime, GPUs and hosts that the user asked for."""

    runtime: str = "auto"
    gpus: str = "all"
    hosts: Sequence[str] = ()
    slurm: "SlurmRequest | None" = None

    @property
    def are_remote(self) -> bool:
        return bool(self.kinds)

    @property
    def kinds(self) -> list["HostKind"]:
        return [kind for field, kind in HOSTS.items() if getattr(self, field)]

    def check(self) -> None:
        _check_system()
        gpus = GpuRequest.parse(self.gpus)
        for host in self.hosts:
            check_address(host)
        if len(self.kinds) > 1:
            flags = " or ".join(kind.flag for kind in self.kinds)
            raise BadInput(f"give either {flags}; `harness report` merges two runs")
        for kind in (kind for kind in self.kinds if self.runtime not in ("auto", *kind.runtimes)):
            raise BadInput(
                f"{kind.flag} runs in {' or '.join(kind.runtimes)}, so leave out --runtime "
                f"{self.runtime}"
            )
        for option in self.slurm.options if self.slurm else ():
            if not option.startswith("-"):
                raise BadInput(f"--slurm-option {option}: write each in one word, as --account=lab")
        if self.slurm and not gpus.is_all:
            raise BadInput("Slurm chooses the GPUs, so leave out --gpus; `gpu_count` says how many")


def _check_system() -> None:
    if sys.platform == "linux":
        return
    instead = (
        "Install WSL2 (`wsl --install`) and NVIDIA's Windows driver, and run the harness inside "
        "WSL2. That can't reproduce a bug that only Windows programs meet."
        if sys.platform in ("win32", "cygwin")
        else "No NVIDIA GPU works on a Mac, so take the scenario to a Linux machine or to Colab."
    )
    raise BadInput(
        f"running a cell needs Linux. {instead} `plan`, `render` and `report` work here."
    )


@dataclass(frozen=True)
class Need:
    """What a command needs hosts for."""

    machines: Machines
    resolver: Resolver
    scenarios: Sequence[Scenario] = ()
    with_gpus: bool = True

    @property
    def gpus(self) -> GpuRequest:
        return GpuRequest.parse(self.machines.gpus)


def choose(context: Context, need: Need) -> Executors:
    find = next((kind.find for kind in need.machines.kinds), _here)
    try:
        return find(context, need)
    except HarnessError as error:
        return [error]


def on_this_machine(context: Context, need: Need, name: str) -> Executor:
    """Return the executor that runs the named runtime's jobs as processes of this machine."""
    runtime = _without_containers(context, need, name)
    return Executor(runtime, lambda _: LocalHost(context, need.gpus, runtime.inherited()))


def on_engine(context: Context, need: Need, engine: Engine) -> Executor:
    runtime = resolve_name(RUNTIMES[engine.name].path)(context, need.resolver, engine)
    host = partial(EngineHost, context, need.gpus, engine, runtime.base_image)
    return Executor(runtime, host, next(filter(None, (s.lock for s in need.scenarios)), None))


def _without_containers(context: Context, need: Need, name: str) -> Runtime:
    if need.scenarios and context.settings.engine_options:
        context.progress.say_once(
            f"--engine-option is not used, since the {name} runtime has no containers."
        )
    runtime: Runtime = resolve_name(RUNTIMES[name].path)(context, need.resolver)
    return runtime


def _here(context: Context, need: Need) -> Executors:
    name = need.machines.runtime
    if name not in ("auto", *ENGINES):
        return [on_this_machine(context, need, name)]
    problems = []
    for candidate in ENGINES if name == "auto" else (name,):
        try:
            engine = connect(candidate, context.processes)
        except HarnessError as error:
            problems.append(str(error).rstrip(".?"))
            continue
        context.progress.say(f"Runtime: {candidate}")
        return [on_engine(context, need, engine)]
    why = "; ".join(problems)
    if name != "auto":
        raise HarnessError(f"{why}. Start it, or pass --runtime {FALLBACK}")
    _refuse_venv(need.scenarios, why, "Start Docker or Podman")
    context.progress.say(f"Runtime: {FALLBACK} ({why})")
    return [on_this_machine(context, need, FALLBACK)]


def _on_remote_engines(context: Context, need: Need) -> Executors:
    def reach(address: str) -> tuple[str, Executor | HarnessError]:
        own = context.branch()
        try:
            return address, on_engine(own, need, connect("docker", own.processes, address))
        except HarnessError as error:
            context.progress.say_once(str(error))
            return address, error

    addresses = list(dict.fromkeys(map(check_address, need.machines.hosts)))
    with context.in_parallel(reach, addresses, len(addresses)) as done:
        reached = dict(done)
    return [reached[address] for address in addresses]


def _on_slurm(context: Context, need: Need) -> Executors:
    from harness.hosts.nodes import kinds_of  # late, to keep a run's start short
    from harness.hosts.on_slurm import SlurmHost
    from harness.hosts.slurm import Slurm

    request, name = need.machines.slurm, need.machines.runtime
    assert request
    kinds = kinds_of(Slurm(context.processes, request).nodes(), request, with_gpus=need.with_gpus)
    if name == "auto":
        name = FALLBACK
        _refuse_venv(need.scenarios, f"--slurm uses {name}", "Use --host", limits_memory=True)
    context.progress.say(f"Runtime: {name}, on Slurm")
    gpus = max(scenario.gpu_count for scenario in need.scenarios)
    return [
        Executor(_without_containers(own, need, name), partial(SlurmHost, own, request, kind, gpus))
        for kind, own in ((kind, context.branch()) for kind in kinds)
    ]


class HostKind(NamedTuple):
    flag: str
    runtimes: Sequence[str]  # those that such a host has
    find: Callable[[Context, Need], Executors]


# The kinds of host besides this machine, each by the field of `Machines` that asks for it.
HOSTS = {
    "hosts": HostKind("--host", ["docker"], _on_remote_engines),
    "slurm": HostKind("--slurm", [name for name in RUNTIMES if name not in ENGINES], _on_slurm),
}


def _refuse_venv(
    scenarios: Sequence[Scenario], why: str, instead: str, *, limits_memory: bool = False
) -> None:
    """Raise if a scenario needs a container, before `auto` falls back to venv."""
    for scenario in scenarios:
        choices = (scenario.matrix.axes, *scenario.matrix.include)
        has_image = any("image" in choice.values for choice in choices)
        needs = ["`image`"] if has_image else ["`setup`"] if scenario.setup else []
        needs += [f"a mount at {each.target}" for each in scenario.mounts if each.needs_a_container]
        if needs:
            raise HarnessError(
                f"{scenario.name} has {needs[0]}, which needs a container ({why}). {instead}"
            )
        if scenario.base_image or (scenario.memory and not limits_memory):
            key = "base_image" if scenario.base_image else "memory"
            raise HarnessError(
                f"{scenario.name} sets `{key}`, which only a container can enforce ({why}). "
                f"{instead}, or pass --runtime venv to run without that"
            )
