"""Gives advice for when an engine's containers get no GPU. No I/O."""

import re
from collections.abc import Sequence

from harness.core.engines import Engine
from harness.hosts import engine_errors

_USE_VENV = "`--runtime venv` uses the GPU with no container."
_NO_GIDS = "no-additional-gids-for-device-nodes"
_CANNOT_OPEN_GPU = re.compile(r"CUDA error|permission", re.IGNORECASE)


def for_known_cause(engine: Engine, problem: str, options: Sequence[str]) -> str | None:
    """Return advice for a known problem that occurs with NVIDIA's Container Toolkit installed.

    Return None for any other problem. `options` are the values of `--engine-option`.
    """
    if engine_errors.unmet_requirement(problem):
        return (
            "The base image needs a newer driver. Update the driver, or set HARNESS_BASE_IMAGE to "
            "a plain Debian 12 image: each stack brings its own CUDA."
        )
    if "unknown device" in problem:
        return "`nvidia-smi -L` lists the GPUs that --gpus can name."
    is_confined = engine.selinux and not any(re.search("label[=:]disable", o) for o in options)
    if is_confined and _CANNOT_OPEN_GPU.search(problem):
        return (
            f"SELinux may be keeping {engine.name}'s containers from the GPU. "
            "`--engine-option=--security-opt=label=disable` lets them use it, at the cost of "
            f"SELinux's separation between those containers and the host. {_USE_VENV}"
        )
    return None


def for_the_toolkit(engine: Engine) -> str:
    """Return instructions for setting up the NVIDIA Container Toolkit for this engine."""
    if engine.is_desktop:
        return (
            "Docker Desktop gives containers a GPU only on Windows, with its WSL 2 backend on. "
            f"Update it and NVIDIA's Windows driver, and run `wsl --update`. {_USE_VENV}"
        )
    if engine.name == "podman":
        return f"{_for_podman(engine.version)} {_USE_VENV}"
    configure = "`sudo nvidia-ctk runtime configure --runtime=docker` and restart Docker"
    if engine.rootless:
        configure = (
            "`nvidia-ctk runtime configure --runtime=docker "
            "--config=$HOME/.config/docker/daemon.json`, `systemctl --user restart docker` and "
            "`sudo nvidia-ctk config --set nvidia-container-cli.no-cgroups --in-place`"
        )
    return f"Install the NVIDIA Container Toolkit, then run {configure}. {_USE_VENV}"


def _for_podman(version: str) -> str:
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    advice = (
        "Install the NVIDIA Container Toolkit, and have it write its CDI file: from toolkit 1.18 "
        "with `sudo systemctl restart nvidia-cdi-refresh.service`, and before that with "
        "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`."
    )
    if not release or release >= (5, 1):
        return advice
    if release < (4, 1):
        return f"Podman {version} can't give a container a GPU; update it to 5.1 or later. {advice}"
    # https://github.com/NVIDIA/nvidia-container-toolkit/issues/1860
    return (
        f"{advice} Podman {version} can't read the file that toolkit 1.19.1 and later write. With "
        "those, update Podman to 5.1, or first add the line "
        f"`NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS={_NO_GIDS}` to "
        "/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env. To generate the file by hand, add "
        f"`--feature-flag {_NO_GIDS}`."
    )
