"""What the doctor concludes, with no I/O but a folder laid out as a machine's root."""

from dataclasses import replace

import pytest

from harness.core.model.doctor_report import Check, DoctorReport
from harness.core.model.host import Gpu, HostFacts
from harness.core.model.stack import Kernels
from harness.doctor import disk, driver, environment, system
from harness.reports import doctor as report
from tests.support.values import DESCRIPTION, GPU, SITE

NO_LIBRARY = "no NVIDIA driver (libcuda.so.1) is to be found"
NO_DEVICE = "CUDA error: no CUDA-capable device is detected (CUDA_ERROR_NO_DEVICE)"
CARD = {
    "sys/bus/pci/devices/0000:01:00.0/vendor": "0x10de\n",
    "sys/bus/pci/devices/0000:01:00.0/class": "0x030200\n",
}
MODULE = {
    "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.54.03  Tue\n"
}
LIBRARY = {"usr/lib/x86_64-linux-gnu/libcuda.so.550.54.14": ""}
WSL2 = {"proc/sys/kernel/osrelease": "5.15.153.1-microsoft-standard-WSL2\n"}
DXG = {"dev/dxg": ""}


def machine(root, files, **env):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return system.read(root, env)


@pytest.mark.parametrize(
    ("files", "problem", "status", "fix"),
    [
        ({}, NO_LIBRARY, "warning", "--for-gpu"),
        (
            CARD | {"sys/bus/pci/devices/0000:01:00.0/class": "0x040300"},
            NO_LIBRARY,
            "warning",
            "If",
        ),
        (CARD, NO_LIBRARY, "fault", "Install NVIDIA's driver"),
        (
            CARD | {".dockerenv": ""},
            NO_LIBRARY,
            "warning",
            "start this container with `--gpus all`",
        ),
        (CARD | MODULE, NO_LIBRARY, "fault", "CUDA library"),
        (CARD | LIBRARY, NO_DEVICE, "fault", "modprobe nvidia`"),
        (CARD | MODULE | LIBRARY, "CUDA error: unknown (unknown)", "fault", "Reboot"),
        (CARD, "CUDA error: (CUDA_ERROR_SYSTEM_NOT_READY)", "fault", "Fabric Manager"),
        (CARD, "CUDA error: unknown error (CUDA_ERROR_UNKNOWN)", "fault", "nvidia_uvm"),
        (WSL2 | DXG, "CUDA error: (CUDA_ERROR_STUB_LIBRARY)", "fault", "`stubs`"),
        (WSL2, NO_LIBRARY, "fault", "wsl --update"),
        (WSL2 | DXG, NO_LIBRARY, "warning", "in Windows, and none inside WSL2"),
        (WSL2 | DXG | LIBRARY, NO_DEVICE, "fault", "Remove it"),
        (
            WSL2 | DXG | {"usr/lib/wsl/lib/libcuda.so.1": ""},
            NO_LIBRARY,
            "fault",
            "=/usr/lib/wsl/lib",
        ),
        # A container of Docker Desktop's has that kernel too.
        (WSL2 | {".dockerenv": ""}, NO_LIBRARY, "warning", "`--gpus all`"),
    ],
)
def test_why_the_driver_shows_no_gpu(tmp_path, files, problem, status, fix):
    check = driver.check(HostFacts(problem=problem), machine(tmp_path, files))
    assert (check.status, problem in check.finding) == (status, True)
    assert fix in check.fix


def test_a_card_that_nouveau_holds(tmp_path):
    machine(tmp_path, CARD | {"sys/bus/pci/drivers/nouveau/bind": ""})
    (tmp_path / "sys/bus/pci/devices/0000:01:00.0/driver").symlink_to("../../drivers/nouveau")
    assert (
        "nouveau" in driver.check(HostFacts(problem=NO_LIBRARY), system.read(tmp_path, {})).finding
    )


def test_wsl_1_is_a_fault_and_a_kernel_of_ones_own_is_still_wsl2(tmp_path):
    first = machine(tmp_path, {"proc/sys/kernel/osrelease": "4.4.0-19041-Microsoft"})
    assert "wsl --set-version" in system.check(first, "x86_64").fix
    own = machine(tmp_path, {"proc/sys/kernel/osrelease": "6.8.0-mine"}, WSL_DISTRO_NAME="Ubuntu")
    assert (own.wsl, system.check(own, "x86_64").status) == (2, "ok")


@pytest.mark.parametrize(("gib", "status"), [(1, "fault"), (10, "warning"), (100, "ok")])
def test_room_for_stacks(gib, status):
    assert disk.of_room(gib << 30, "it").status == status


def torch(release, cuda, cudnn, **more):
    facts = {"release": release, "cuda": cuda, "cudnn": cudnn, "packages": {"torch": release}}
    return replace(DESCRIPTION, **facts | more)


def host(gpu=GPU, version="550.54.14", cuda="12.4"):
    return HostFacts((gpu,), version, cuda)


RTX_3090 = Gpu("GPU-2", "NVIDIA GeForce RTX 3090", "8.6")
ONLY_T4 = (Kernels("libtorch_cuda.so", "framework", {"7.5": 400}),)


@pytest.mark.parametrize(
    ("found", "on", "status", "fix"),
    [
        (torch("2.3.0", "12.1", "8.9.2"), host(), "ok", None),
        (torch("2.3.0", "12.1", "8.9.2"), HostFacts(), "unchecked", None),
        (torch("2.3.0", "12.1", "8.9.2", kernels=ONLY_T4), host(), "fault", "torch 2.3.0"),
        (torch("1.13.1", "11.7", "8.5.0"), host(), "fault", "torch==2.0.0 --torch-backend=cu118"),
        (torch("1.2.0", "10.0", "7.6.2"), host(RTX_3090), "warning", "on Python 3.6 to 3.8"),
        (torch("2.3.0", "12.1", "8.9.2"), host(RTX_3090, "520.61.05", "11.8"), "fault", "Upgrade"),
        (
            torch("2.3.0+cpu", None, None),
            host(),
            "fault",
            "pip install --force-reinstall torch==2.3.0",
        ),
        (torch("2.3.0+cpu", None, None), HostFacts(), "ok", None),
        (torch("2.17.0", None, None, framework="tensorflow"), host(), "fault", "[and-cuda]"),
    ],
)
def test_an_environment_against_a_gpu(found, on, status, fix):
    [check] = environment.judged(found, "x86_64", on)
    assert check.status == status
    assert fix in check.fix if fix else check.fix is None


def test_a_cudnn_that_is_not_the_environments_own():
    packages = {"torch": "2.3.0", "nvidia-cudnn-cu11": "8.5.0.96", "nvidia-cudnn-cu12": "8.9.2.26"}
    libraries = (
        f"{SITE}/nvidia/cudnn/lib/libcudnn.so.8",
        "/usr/local/cuda/lib64/libcudnn_ops.so.8",
    )
    found = replace(DESCRIPTION, packages=packages, libraries=libraries)
    _, twice, foreign = environment.judged(found, "x86_64", host())
    assert "overwrite" in twice.finding
    assert "/usr/local/cuda/lib64/libcudnn_ops.so.8" in foreign.finding


def test_the_table_fits_a_terminal_and_breaks_no_command():
    command = "`sudo nvidia-ctk runtime configure --runtime=docker`"
    check = Check(
        "docker.gpu", "fault", "word " * 40 + "\x1b[31m", f"{'Do this. ' * 4}Run {command}."
    )
    text = report.render(DoctorReport("1 fault.", False, "docker", None, None, (check,)))
    assert (command in text, "\x1b" in text) == (True, False)
    assert max(map(len, text.splitlines())) <= 80
