"""Names the harness's containers, makes sure that they are removed, and gives them GPUs."""

import uuid
from collections.abc import Sequence

from harness.core.engines import LABEL, Engine
from harness.core.model.host import Gpu
from harness.core.processes import janitor
from harness.hosts.selection import GpuRequest


class Container:
    """Names a container that is yet to be created, and removes it if the `with` block raises."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.name = f"harness-{uuid.uuid4().hex[:16]}"
        # A client that is killed between creating and starting a container leaves it behind.
        removal = (engine.command("rm", "--force", self.name), engine.environment())
        self._cleanup = janitor.register_cleanup("run", removal)

    def command(self, verb: str, *arguments: str) -> list[str]:
        flags = ["--rm", f"--name={self.name}", f"--label={LABEL}", "--log-driver=none"]
        return self._engine.command(verb, *flags, *arguments)

    def remove(self) -> None:
        self._engine.remove(self.name)

    def __enter__(self) -> "Container":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error:
                self.remove()
        finally:
            janitor.cancel_cleanup(self._cleanup)


def gpu_flags(engine: Engine, request: GpuRequest, only: Sequence[Gpu] = ()) -> list[str]:
    if engine.in_wsl:
        # WSL2 gives a container all GPUs or none, and its CDI file names no single one:
        # https://github.com/NVIDIA/nvidia-container-toolkit/issues/21
        request, only = GpuRequest(), ()
    devices = [gpu.uuid for gpu in only] or request.devices
    if engine.name == "docker":
        # The value is a line of CSV.
        return ["--gpus", f'"device={",".join(devices)}"' if devices else request.count_text]
    # Before 5.0, Podman accepts --gpus and ignores it:
    # https://github.com/podman-container-tools/podman/issues/19330
    devices = devices or [str(index) for index in range(request.count or 0)] or ["all"]
    return [f"--device=nvidia.com/gpu={device}" for device in devices]
