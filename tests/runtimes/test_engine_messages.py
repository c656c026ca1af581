"""What the engines' clients print, and the advice that follows from it."""

import pytest

from harness.core.engines import Engine
from harness.core.processes import Finished, Processes
from harness.hosts import engine_errors, gpu_advice
from harness.hosts.containers import gpu_flags
from harness.hosts.selection import GpuRequest
from tests.support.values import GPU

NO_DEVICE = "in the container CUDA error: no CUDA-capable device is detected (CUDA_ERROR_NO_DEVICE)"
NO_LABELS = "--security-opt=label=disable"
UNMET = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.6"


def engine(name, **facts):
    return Engine(name, Processes(), **facts)


# As the client of Docker 29.5.2 printed them, but for the addresses.
@pytest.mark.parametrize(
    ("code", "stderr"),
    [
        (125, 'level=error msg="error waiting for container: unexpected EOF"'),
        (1, "Cannot connect to the Docker daemon at tcp://a:2376. Is the docker daemon running?"),
        (
            1,
            "failed to connect to the docker API at unix:///a; check if the path is correct and "
            "if the daemon is running: dial unix /a: connect: no such file or directory",
        ),
    ],
)
def test_a_lost_connection_is_no_refusal(code, stderr):
    finished = Finished(code, "", stderr)
    assert engine_errors.is_connection_error(finished)
    assert not engine_errors.did_not_start(finished)


@pytest.mark.parametrize("ending", ["", ": unknown.", ": unknown", '\\\\n\\"": unknown.'])
def test_the_hooks_error_is_found_behind_the_engines_own_words(ending):
    layers = "docker: Error response from daemon: " + "failed to create shim task: " * 20
    finished = Finished(125, "", f"{layers}stderr: {UNMET}{ending}\n")
    assert engine_errors.cause(finished) == UNMET
    assert engine_errors.unmet_requirement(finished.stderr) == "cuda>=12.6"


@pytest.mark.parametrize(
    ("name", "facts", "words"),
    [
        ("docker", {}, "sudo nvidia-ctk runtime configure"),
        ("docker", {"rootless": True}, "no-cgroups"),
        ("docker", {"is_desktop": True}, "WSL 2 backend"),
        ("podman", {"version": "5.1.0"}, "nvidia-cdi-refresh.service"),
        ("podman", {"version": "3.4.4"}, "update it"),
    ],
)
def test_each_kind_of_engine_has_its_own_way_to_a_gpu(name, facts, words):
    assert words in gpu_advice.for_the_toolkit(engine(name, **facts))


@pytest.mark.parametrize(
    ("version", "needs_flag"),
    [("4.9.4-rhel", True), ("5.0.3", True), ("5.1.0", False), ("5.10.0-dev", False)],
)
def test_only_podman_before_5_1_needs_the_older_cdi_file(version, needs_flag):
    advice = gpu_advice.for_the_toolkit(engine("podman", version=version))
    assert ("no-additional-gids-for-device-nodes" in advice) is needs_flag


@pytest.mark.parametrize(
    ("selinux", "problem", "options", "is_blamed"),
    [
        (True, NO_DEVICE, [], True),
        (True, "initialization error: nvml error: insufficient permissions", [], True),
        (True, NO_DEVICE, [NO_LABELS], False),
        (True, "unresolvable CDI devices nvidia.com/gpu=all", [], False),
        (False, NO_DEVICE, [], False),
    ],
)
def test_selinux_is_named_where_a_confined_container_cannot_open_the_gpu(
    selinux, problem, options, is_blamed
):
    advice = gpu_advice.for_known_cause(engine("podman", selinux=selinux), problem, options)
    assert (f"--engine-option={NO_LABELS}" in (advice or "")) is is_blamed


@pytest.mark.parametrize(
    ("name", "flags"), [("docker", ["--gpus", "all"]), ("podman", ["--device=nvidia.com/gpu=all"])]
)
def test_an_engine_in_wsl2_is_asked_for_all_gpus(name, flags):
    assert gpu_flags(engine(name, in_wsl=True), GpuRequest.parse("device=1"), [GPU]) == flags
