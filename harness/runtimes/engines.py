"""Docker and Podman, through their own clients, which know the user's contexts and logins."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import HarnessError
from harness.hosts.selection import GpuRequest
from harness.model import Gpu
from harness.processes import Finished, Processes
from harness.text import one_line

_ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Engine:
    name: str
    processes: Processes
    machine: str
    rootless: bool

    def ask(self, *arguments: str, cleanup: bool = False) -> Finished:
        command = [self.name, *arguments]
        return self.processes.run(command, timeout=_ANSWER_SECONDS, cleanup=cleanup)

    def image_id(self, image: str) -> str | None:
        finished = self.ask("image", "inspect", "--format", "{{.Id}}", image)
        return None if finished.code else finished.stdout.strip()

    def remove(self, *containers: str) -> None:
        self.ask("rm", "--force", *containers, cleanup=True)

    def has_default_network(self) -> bool:
        return self.name != "docker" or self.ask("network", "inspect", "bridge").code == 0

    def gpu_flags(self, request: GpuRequest, only: Sequence[Gpu] = ()) -> list[str]:
        devices = [gpu.uuid for gpu in only] or request.devices
        if self.name == "docker":
            # The value is a line of CSV.
            return ["--gpus", f'"device={",".join(devices)}"' if devices else request.count_text]
        # Before 5.0, Podman takes --gpus and ignores it.
        devices = devices or [str(index) for index in range(request.count or 0)] or ["all"]
        return [f"--device=nvidia.com/gpu={device}" for device in devices]

    @property
    def toolkit_advice(self) -> str:
        configure = {
            "docker": "`sudo nvidia-ctk runtime configure --runtime=docker` and restart Docker",
            "podman": "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`",
        }[self.name]
        return (
            f"Install the NVIDIA Container Toolkit, then run {configure}. "
            "`--runtime venv` uses the GPU with no container."
        )


def connect(name: str, processes: Processes) -> Engine:
    """Raises `HarnessError` with why the engine can't be used."""
    if shutil.which(name) is None:
        raise HarnessError(f"{name} is not installed")
    finished = processes.run([name, "info", "--format", "{{json .}}"], timeout=_ANSWER_SECONDS)
    try:
        info: dict[str, Any] = json.loads(finished.stdout)
    except ValueError:
        info = {}
    if name == "docker" and "host" in info:
        raise HarnessError("`docker` is Podman here")
    if host := info.get("host"):
        return Engine(name, processes, host["arch"], host["security"]["rootless"])
    if info.get("ServerVersion"):
        rootless = any(re.search(r"\brootless\b", each) for each in info["SecurityOptions"] or ())
        return Engine(name, processes, info["Architecture"], rootless)
    cause = one_line(" ".join(info.get("ServerErrors") or ())) or finished.complaint
    raise HarnessError(f"{name} does not answer: {cause}")
