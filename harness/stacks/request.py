"""The part of a cell that decides what is installed."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness import versions
from harness.catalog.torch import OLDEST_PYTHON
from harness.errors import Impossible
from harness.model import Cell, StackRequest
from harness.scenario.axes import cuda_in_torch


def request_of(cell: Cell, platform: str) -> StackRequest:
    axes = cell.axes
    torch, python = axes.get("torch"), axes.get("python")
    cuda = axes.get("cuda")
    # Builds are made for a minor version of CUDA: 10.0.130 means 10.0.
    cuda = cuda and versions.leading(cuda, 2)
    implied = cuda_in_torch(torch)
    if implied and torch:
        if cuda and not versions.fits(cuda, implied):
            raise Impossible(
                f"torch {torch} is built for CUDA {implied}, not {cuda}. Nearest: torch {torch}, "
                f"CUDA {implied}"
            )
        torch, cuda = torch.partition("+")[0], implied
    if python and python != "3" and versions.parse(python) < versions.parse(OLDEST_PYTHON):
        raise Impossible(f"stacks start at Python {OLDEST_PYTHON}. Nearest: Python {OLDEST_PYTHON}")
    packages = {name: version for name, version in cell.group("packages").items() if version}
    set_by_axes = {*packages, *(["torch"] if torch else [])}
    requires = []
    for requirement in map(Requirement, cell.scenario.requires):
        if canonicalize_name(requirement.name) not in set_by_axes:
            requires.append(str(requirement))
        elif requirement.extras:
            requires.append(f"{requirement.name}[{','.join(sorted(requirement.extras))}]")
    return StackRequest(
        platform=platform,
        python=python,
        torch=torch,
        cuda=cuda,
        cudnn=axes.get("cudnn"),
        channel=axes.get("channel"),
        packages=tuple(sorted(packages.items())),
        requires=tuple(sorted(requires)),
    )


def requirements_for(request: StackRequest, python: str) -> list[Requirement]:
    """`requires`, with its markers decided for the stack and not for this machine."""
    environment = {
        "python_version": versions.leading(python, 2),
        "python_full_version": python,
        "implementation_version": python,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": request.platform,
        "platform_system": "Linux",
        "sys_platform": "linux",
        "os_name": "posix",
    }
    needed = []
    for requirement in map(Requirement, request.requires):
        if requirement.marker is None or requirement.marker.evaluate(environment):
            requirement.marker = None
            needed.append(requirement)
    return needed
