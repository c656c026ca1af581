"""Which runtime a run uses."""

import sys
from collections.abc import Sequence

from harness.context import Context
from harness.errors import BadInput, HarnessError
from harness.hosts.selection import GpuRequest
from harness.model import Scenario
from harness.runtimes.base import Runtime
from harness.runtimes.current import CurrentRuntime
from harness.runtimes.engines import connect
from harness.runtimes.venv import VenvRuntime
from harness.stacks.resolve import Resolver

_ENGINES = ("docker", "podman")


def check_system() -> None:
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


def choose(
    name: str, context: Context, resolver: Resolver, gpus: GpuRequest, scenarios: Sequence[Scenario]
) -> Runtime:
    """Raises `HarnessError` where the runtime that is needed can't be had."""
    if name in ("venv", "current"):
        return (VenvRuntime if name == "venv" else CurrentRuntime)(context, resolver, gpus)
    problems = []
    for candidate in _ENGINES if name == "auto" else (name,):
        try:
            engine = connect(candidate, context.processes)
        except HarnessError as error:
            problems.append(str(error).rstrip(".?"))
            continue
        from harness.runtimes.container import ContainerRuntime  # brings Jinja2

        context.progress.say(f"Runtime: {candidate}")
        return ContainerRuntime(context, resolver, gpus, engine)
    why = "; ".join(problems)
    if name != "auto":
        raise HarnessError(f"{why}. Start it, or pass --runtime venv")
    for scenario in scenarios:
        choices = (scenario.matrix.axes, *scenario.matrix.include)
        has_image = any("image" in choice.values for choice in choices)
        if has_image or scenario.setup:
            raise HarnessError(
                f"{scenario.name} has `{'image' if has_image else 'setup'}`, which needs a "
                f"container ({why}). Start Docker or Podman"
            )
        if scenario.memory or scenario.mounts:
            key = "memory" if scenario.memory else "mounts"
            raise HarnessError(
                f"{scenario.name} sets `{key}`, which only a container can enforce ({why}). "
                "Start an engine, or pass --runtime venv to run without that"
            )
    context.progress.say(f"Runtime: venv ({why})")
    return VenvRuntime(context, resolver, gpus)
