"""Checks NVIDIA's driver, and whether each GPU can do work."""

from collections.abc import Iterator
from contextlib import ExitStack

from harness.core.context import Context
from harness.core.errors import HarnessError
from harness.core.model.attempt import Job
from harness.core.model.doctor_report import Check
from harness.core.model.host import Gpu, HostFacts
from harness.core.model.stack import Stack
from harness.core.text import one_line
from harness.doctor.question import TimedOut, within
from harness.doctor.system import WSL_LIBRARIES, System
from harness.hosts import locks
from harness.running.executor import Executor

WITHOUT_A_GPU = (
    "Without one, `--device cpu` gives verdicts for the CPU, `--for-gpu NAME` predicts, and "
    "`--host` or `--slurm` runs elsewhere."
)
REBOOT = "Look for `Xid` in `sudo dmesg`, and reboot."
_LOCK_SECONDS = 1
_MISMATCH = (
    "Reboot, so that the kernel loads the module of the installed driver. If that doesn't help, "
    "take any `compat` folder out of LD_LIBRARY_PATH, and reinstall the driver."
)
_IN_WINDOWS = (
    "Install NVIDIA's latest driver in Windows, and none inside WSL2. Then run `wsl --shutdown` "
    "there. The GPU must be Pascal or later, and in WDDM mode."
)
# Fixes, keyed by the name of the driver's error.
_FIXES = {
    "SYSTEM_DRIVER_MISMATCH": _MISMATCH,
    "COMPAT_NOT_SUPPORTED_ON_DEVICE": _MISMATCH,
    "STUB_LIBRARY": "Take the toolkit's `stubs` folder out of LD_LIBRARY_PATH.",
    "SYSTEM_NOT_READY": (
        "GPUs on an NVSwitch need the Fabric Manager of the driver's own version. Install it, and "
        "run `sudo systemctl start nvidia-fabricmanager`."
    ),
    "CUDA_ERROR_UNKNOWN": (
        "This is common after a suspend. End the programs that use the GPU, and run "
        "`sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm`, or reboot."
    ),
}


def check(host: HostFacts, system: System) -> Check:
    """Return the doctor's finding on whether a surveyed host's driver shows a GPU, with a fix."""
    if host.gpus:
        version = host.driver or "of a version that it doesn't tell"
        return Check("driver", "ok", f"{version}, for CUDA up to {host.driver_cuda}")
    problem = host.problem or ""
    if "--gpus" in problem:
        return Check("driver", "fault", problem, host.advice)
    if cause := _cause(problem, system):
        return Check("driver", "fault", "; ".join(filter(None, [problem, cause[0]])), cause[1])
    if system.in_container:
        fix = "If the machine has an NVIDIA GPU, start this container with `--gpus all`."
    elif system.wsl:
        fix = f"If the machine has an NVIDIA GPU: {_IN_WINDOWS}"
    else:
        fix = "If the machine has an NVIDIA GPU, install NVIDIA's driver, and try `nvidia-smi`."
    return Check("driver", "warning", f"no GPU: {problem}", f"{fix} {WITHOUT_A_GPU}")


def _cause(problem: str, system: System) -> tuple[str, str] | None:
    """Return details of the driver's problem and a fix, or None if there seems to be no GPU."""
    lacks_library = "libcuda.so.1" in problem
    if "NO_DEVICE" in problem and system.visible_devices is not None:
        return (
            f"CUDA_VISIBLE_DEVICES is `{one_line(system.visible_devices, 80) or ' '}`",
            "Run `unset CUDA_VISIBLE_DEVICES`, or set it to a GPU that `nvidia-smi -L` lists.",
        )
    if "STUB_LIBRARY" in problem:
        return "", _FIXES["STUB_LIBRARY"]
    if system.wsl and not system.in_container:
        return _cause_in_wsl(system, lacks_library)
    if system.module and system.libraries and system.module not in system.libraries:
        installed = " and ".join(system.libraries)
        return f"the kernel runs driver {system.module}, and {installed} is installed", _MISMATCH
    if fix := next((fix for error, fix in _FIXES.items() if error in problem), None):
        return "", fix
    if not (lacks_library or "NO_DEVICE" in problem):
        return "", REBOOT
    return None if system.in_container else _cause_from_pci_cards(system, lacks_library)


def _cause_from_pci_cards(system: System, lacks_library: bool) -> tuple[str, str] | None:
    if not (system.cards or system.module):
        return None
    if "nouveau" in system.cards:
        return (
            "the GPU is held by nouveau",
            "Install NVIDIA's driver, which disables it, and reboot.",
        )
    if set(system.cards) == {"vfio-pci"}:
        return "the GPU is held for a virtual machine", "Run the harness in that machine."
    if lacks_library and system.module:
        return (
            f"the kernel module of driver {system.module} is loaded",
            "Install that driver's CUDA library too, and run `sudo ldconfig`.",
        )
    if lacks_library:
        return (
            "this machine has an NVIDIA GPU",
            "Install NVIDIA's driver with your distribution's package manager, and reboot.",
        )
    if system.module:
        return "", REBOOT
    return (
        "its kernel module is not loaded",
        "Run `sudo modprobe nvidia`. If that fails, reinstall the driver for this kernel; under "
        "Secure Boot the module must be signed.",
    )


def _cause_in_wsl(system: System, lacks_library: bool) -> tuple[str, str] | None:
    if system.wsl == 1:
        return "", "Move to WSL2 first."
    if system.libraries:
        return (
            f"the Linux driver {system.libraries[-1]} is installed inside WSL2",
            "Remove it: WSL2 uses the driver of Windows. Of CUDA's packages install only "
            "`cuda-toolkit-X-Y`, since `cuda` and `cuda-drivers` bring the Linux driver.",
        )
    if not system.has_dxg:
        return "WSL2 has no /dev/dxg", "In Windows, run `wsl --update` and then `wsl --shutdown`."
    if lacks_library and system.has_wsl_library:
        return (
            f"it is in {WSL_LIBRARIES}, where programs don't look",
            f"Run `export LD_LIBRARY_PATH={WSL_LIBRARIES}:$LD_LIBRARY_PATH`.",
        )
    return ("", _IN_WINDOWS) if system.has_wsl_library else None


def health(executor: Executor, queue: Context, host: HostFacts) -> Iterator[Check]:
    """Yield a check for each GPU by running a little work on it, unless a run is using it.

    `queue` is the context in which to wait for each GPU's lock.
    """
    for gpu in sorted(host.gpus, key=lambda gpu: gpu.index or 0):
        name = f"{gpu.name} (compute capability {gpu.capability})"
        name = name if gpu.index is None or not host.gpus[1:] else f"{gpu.index}: {name}"
        try:
            problem = _problem(executor, queue.branch(), gpu)
        except HarnessError as error:
            yield Check("gpu", "unchecked", f"{name}: {error}")
            continue
        if problem:
            fix = f"If `nvidia-smi` shows it full or taken, end what uses it. {REBOOT}"
            yield Check("gpu", "fault", f"{name} can't do any work: {problem}", fix)
        else:
            yield Check("gpu", "ok", name)


def _problem(executor: Executor, queue: Context, gpu: Gpu) -> str | None:
    with ExitStack() as held:
        try:
            with within(queue, _LOCK_SECONDS):
                held.enter_context(locks.reserved(queue, [(gpu,)]))
        except TimedOut:
            raise HarnessError("a run is using it") from None
        job = Job(("true",), 60, gpus=(gpu,), sees_gpus=True)
        current = executor.runtime.install(Stack("", "", (), ()))
        return executor.attempt(current, job).unhealthy_before
