"""Checks whether a host can run a cell, and lists the known risks. No I/O."""

from harness.catalog import support
from harness.catalog.software import Software
from harness.core.errors import Unavailable
from harness.core.model.axes import AXES, Axes
from harness.core.model.host import Gpu, HostFacts
from harness.core.model.stack import Stack
from harness.core.model.support import Machine, Support
from harness.core.model.verdict import NO_GPU
from harness.scenario.axes import named


def place(host: HostFacts, axes: Axes, stack_cuda: str | None, count: int = 1) -> tuple[Gpu, ...]:
    """Return the host's GPUs that fit the cell, or raise `Unavailable` if it can't run there."""
    if not host.gpus:
        raise Unavailable(f"{NO_GPU} on {host.name}" if host.name else f"{NO_GPU} here")
    here = host.name or "this machine"
    fitting = host.gpus
    for name in AXES:
        if value := axes.get(name):
            fitting = named(name).fitting(value, host, fitting)
    if len(fitting) < count:
        kind = f" of the model {axes['gpu']}" if axes.get("gpu") else " that fit"
        which = "" if fitting == host.gpus else kind
        raise Unavailable(
            f"it asks for {count} GPUs, and {host.name or 'this run'} has {len(fitting)}{which}"
        )
    # Refuse a cell only on the CUDA version that the driver itself reports, since the driver's
    # version number may understate what it supports.
    if host.driver_cuda:
        machine = Machine(driver=host.driver, driver_cuda=host.driver_cuda)
        fit = support.fit(Software(cuda=stack_cuda), machine)
        if fit.support is Support.UNSUPPORTED:
            raise Unavailable(f"{fit.reason} on {here}")
    return fitting


def needs_warm_up(stack: Stack, gpu: Gpu) -> bool:
    """Return whether the stack lacks kernels for this GPU, so that the driver must compile PTX.

    This holds even if the framework has no PTX, since its cuDNN and cuBLAS may have some.
    """
    return any(finding.kind in support.WITHOUT_KERNELS for finding in _fit(stack, gpu).findings)


def risks(stack: Stack, gpu: Gpu) -> list[str]:
    return [finding.reason for finding in _fit(stack, gpu).obstacles]


def _fit(stack: Stack, gpu: Gpu) -> support.Fit:
    return support.fit(Software.of(stack), Machine(gpu.name, gpu.capability))
