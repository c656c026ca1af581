"""Checks whether the frameworks in a Python environment support this machine's GPUs."""

from collections.abc import Iterator

from harness.binaries.targets import as_read
from harness.catalog import gpus, support, torch
from harness.catalog.builds import CONDA_FORGE
from harness.catalog.software import Software
from harness.core import versions
from harness.core.errors import HarnessError, Unavailable
from harness.core.model.axes import FRAMEWORKS
from harness.core.model.doctor_report import Check, Status
from harness.core.model.host import HostFacts
from harness.core.model.stack import Description, Stack, StackRequest
from harness.core.model.support import Machine, Support
from harness.core.text import one_line
from harness.probe.loaded import names_of
from harness.running.executor import Executor
from harness.runtimes.base import Installed
from harness.runtimes.found import as_found
from harness.stacks.frameworks import BY_NAME

NAME = "environment"
_STATUSES: dict[Support, Status] = {
    Support.SUPPORTED: "ok",
    Support.AT_RISK: "warning",
    Support.UNSUPPORTED: "fault",
    Support.UNKNOWN: "unchecked",
}
_ONE_CUDNN = "Take other folders of CUDA and cuDNN out of LD_LIBRARY_PATH."


def checks(executor: Executor, python: str, host: HostFacts) -> Iterator[Check]:
    installed = Installed(Stack(executor.context.settings.platform, "", (), ()), python, None)
    try:
        bare = executor.describe(installed, ())
    except HarnessError as error:
        finding = f"{python} can't be asked: {str(error).partition(': ')[2] or error}"
        yield Check(NAME, "fault", finding, "Name a Python 3.6 or later with `--interpreter`.")
        return
    names = [name for name in FRAMEWORKS if bare.packages.keys() & set(names_of(name))]
    if not names:
        fix = "`--interpreter PATH` checks another environment."
        *first, last = (framework.title or framework.name for framework in BY_NAME.values())
        yield Check(NAME, "absent", f"{python} has no {', '.join(first)} or {last}", fix)
    for name in names:
        try:
            found = executor.describe(installed, (name,))
        except Unavailable as error:
            yield Check(NAME, "unchecked", str(error))
        except HarnessError as error:
            finding = str(error).replace(" in this stack", "")
            is_of_cuda = any(word in finding.lower() for word in ("cudnn", "libcu", "libnv"))
            fix = f"{_ONE_CUDNN} If that doesn't help, reinstall" if is_of_cuda else "Reinstall"
            yield Check(NAME, "fault", finding, f"{fix} {name} in a fresh environment.")
        else:
            yield from judged(found, installed.stack.platform, host)


def judged(found: Description, platform: str, host: HostFacts) -> Iterator[Check]:
    """Yield checks of one described framework against the host's GPUs. This does no I/O."""
    stack = as_read(as_found(Stack(platform, "", (), ()), StackRequest(platform), found), found)
    software = Software.of(stack)
    each = (Machine(gpu.name, gpu.capability, host.driver, host.driver_cuda) for gpu in host.gpus)
    machines = list(dict.fromkeys(each))
    if not software.cuda:
        finding = f"{software.name} has no CUDA that it can load, so it uses the CPU alone"
        fix = None
        if machines:
            usual = software.framework and BY_NAME[software.framework].how_to_get_cuda
            fix = usual or _suggest_other_build(software, machines[0], found.python)
        yield Check(NAME, "fault" if machines else "ok", finding, fix)
        return
    if not machines:
        targets = ", ".join(map(gpus.target_name, software.sass or ()))
        has = f" has kernels for {targets}" if targets else ""
        yield Check(
            NAME, "unchecked", f"{software.label}{has}; there is no GPU to check it against"
        )
    for machine in machines:
        fit = support.fit(software, machine, brief=True)
        finding = f"{software.label} on {machine.gpu}: {fit.support}: {fit.reason}"
        fix = _fix(software, machine, fit, found.python) if fit.obstacles else None
        yield Check(NAME, _STATUSES[fit.support], one_line(finding, 900), fix)
    yield from _cudnn(found)


def _fix(software: Software, machine: Machine, fit: support.Fit, python: str) -> str:
    if any(finding.part == "gpu" for finding in fit.obstacles):
        return _suggest_other_build(software, machine, python)
    if not support.nearest_supported(software, machine):
        return "Upgrade NVIDIA's driver."
    return f"Upgrade NVIDIA's driver. Or keep it: {_suggest_other_build(software, machine, python)}"


def _suggest_other_build(software: Software, machine: Machine, python: str) -> str:
    other = support.nearest_supported(software, machine)
    if other is None:
        return (
            f"The catalog has no build of {software.framework} that this GPU and driver support. "
            "Try the latest of both, or build it from source."
        )
    wheels = torch.builds().get(other.release or "", ()) if other.framework == "torch" else ()
    pythons = next(
        (b.pythons for b in wheels if (b.cuda, b.channel) == (other.cuda, other.channel)), None
    )
    lacks = pythons and versions.leading(python, 2) not in pythons
    needs = f", on Python {pythons[0]} to {pythons[-1]}" if pythons and lacks else ""
    return f"{other.label} is supported here{needs}{_command(other)}."


def _command(build: Software) -> str:
    if build.channel == CONDA_FORGE:
        wanted = f"pytorch-gpu={build.release} cuda-version={build.cuda}"
        return f": `conda install -c conda-forge {wanted}`"
    if build.framework != "torch" or not build.cuda:
        return ""
    if build.channel == "pypi":
        return f": `pip install --force-reinstall torch=={build.release}`"
    variant = versions.variant_of_cuda(build.cuda)
    return f": `uv pip install --reinstall torch=={build.release} --torch-backend={variant}`"


def _cudnn(found: Description) -> Iterator[Check]:
    wheels = sorted(name for name in found.packages if name.startswith("nvidia-cudnn-cu"))
    if wheels[1:]:
        finding = f"{' and '.join(wheels)} overwrite each other's files"
        yield Check(NAME, "warning", finding, f"Uninstall both, and reinstall {found.framework}.")
    mapped = [path for path in found.libraries if path.rpartition("/")[2].startswith("libcudnn")]
    foreign = next((path for path in mapped if "/nvidia/cudnn/" not in path), None)
    if wheels and foreign and "/torch/lib/" not in foreign:
        finding = f"{found.framework} loads {foreign} in place of the cuDNN installed with it"
        yield Check(NAME, "warning", finding, _ONE_CUDNN)
