"""The part of a cell that decides what is installed."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from harness import versions
from harness.catalog.builds import OLDEST_PYTHON
from harness.errors import Impossible
from harness.model import Cell, Custom, StackRequest
from harness.scenario.axes import cuda_in_torch, is_wheel, wheel_location, wheel_name


def request_of(cell: Cell, platform: str) -> StackRequest:
    axes = cell.axes
    scenario, framework = cell.scenario, cell.framework
    release, python, wheel = axes.get(framework or ""), axes.get("python"), None
    if release and is_wheel(release):
        wheel = wheel_location(release, scenario.path.parent)
        release = str(parse_wheel_filename(wheel_name(release))[1])
    cuda = axes.get("cuda")
    # Builds are made for a minor version of CUDA: 10.0.130 means 10.0.
    cuda = cuda and versions.leading(cuda, 2)
    implied = cuda_in_torch(axes.get("torch"))
    if implied and release:
        if cuda and not versions.fits(cuda, implied):
            raise Impossible(
                f"torch {release} is built for CUDA {implied}, not {cuda}. "
                f"Nearest: torch {release}, CUDA {implied}"
            )
        release, cuda = release.partition("+")[0], implied
    if python and python != "3" and versions.parse(python) < versions.parse(OLDEST_PYTHON):
        raise Impossible(f"stacks start at Python {OLDEST_PYTHON}. Nearest: Python {OLDEST_PYTHON}")
    packages = {name: version for name, version in cell.group("packages").items() if version}
    set_by_axes = {*packages, framework}
    requires = []
    for requirement in map(Requirement, scenario.requires):
        if canonicalize_name(requirement.name) not in set_by_axes:
            requires.append(str(requirement))
        elif requirement.extras:
            requires.append(f"{requirement.name}[{','.join(sorted(requirement.extras))}]")
    image = axes.get("image")
    return StackRequest(
        platform=platform,
        python=python,
        framework=framework,
        release=release,
        cuda=cuda,
        cudnn=axes.get("cudnn"),
        channel=axes.get("channel"),
        packages=tuple(sorted(packages.items())),
        requires=tuple(sorted(requires)),
        wheel=wheel,
        custom=Custom(image, None if image else scenario.base_image, scenario.setup),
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


def named_in(request: StackRequest) -> list[str]:
    """The packages that the scenario itself names."""
    required = (canonicalize_name(Requirement(each).name) for each in request.requires)
    return list(dict.fromkeys([*(name for name, _ in request.packages), *required]))
