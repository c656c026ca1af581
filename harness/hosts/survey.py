"""Asks a host's driver for its version and its GPUs, through the probe."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from harness.core.model.attempt import Attempt, Job
from harness.core.model.host import HostFacts
from harness.core.serialization import deserialize
from harness.core.text import last_lines
from harness.hosts.transport import probe_command
from harness.probe.loaded import driver_named_by

DRIVER_ADVICE = (
    "Install NVIDIA's driver and check that `nvidia-smi` lists the GPU; containers also need the "
    "NVIDIA Container Toolkit. On Colab, choose a GPU runtime. `--device cpu` gives verdicts for "
    "the CPU."
)
_SURVEY_SECONDS = 120
Run = Callable[[Job], Attempt]


def ask(run: Run, library: str) -> dict[str, Any]:
    """Return what the driver's library, `cuda` or `nvml`, says of the GPUs."""
    attempt = run(Job(probe_command("survey", library), _SURVEY_SECONDS, sees_gpus=True))
    if attempt.exit_code != 0:
        return {"problem": f"asking the driver failed ({attempt.signal or 'no answer'})"}
    return {**json.loads(last_lines(attempt.stdout)), "libraries": attempt.libraries}


def survey_with(run: Run) -> HostFacts:
    cuda = ask(run, "cuda")
    host = deserialize(HostFacts, cuda)
    if not host.gpus:
        return HostFacts(problem=host.problem or "the driver shows no GPU", advice=DRIVER_ADVICE)
    nvml = ask(run, "nvml")
    named = next(filter(None, map(driver_named_by, cuda["libraries"])), None)
    indices = nvml.get("indices", {})
    return replace(
        host,
        driver=nvml.get("driver") or named,
        gpus=tuple(replace(gpu, index=indices.get(gpu.uuid)) for gpu in host.gpus),
    )
