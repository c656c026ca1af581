"""A request to a locked stack."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from packaging.requirements import Requirement

from harness import versions
from harness.catalog import cuda, cudnn
from harness.catalog import torch as catalog
from harness.catalog.torch import Build
from harness.context import Context, Once
from harness.errors import Impossible
from harness.files import digest, read_cached, write_cached
from harness.model import Stack, StackRequest
from harness.stacks import conda
from harness.stacks.frameworks import torch
from harness.stacks.index import Index, Project
from harness.stacks.lock import Lock, Need
from harness.stacks.request import requirements_for
from harness.stacks.uv import NoSolution

LOCK_FORMAT = 1
# In order of preference. Two of them cover most releases, so most stacks share a Python.
PYTHONS = ("3.11", "3.7", "3.12", "3.10", "3.8", "3.9", "3.13", "3.14", "3.15", "3.6")
_PYTHONS_TRIED = 3


class Resolver:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._index = Index(context)
        self._stacks: Once[StackRequest, Stack] = Once()

    def releases(self, axis: str) -> Iterable[str]:
        """What a range on this axis is expanded over."""
        if axis == "python":
            return PYTHONS
        if axis == "cuda":
            return cuda.toolkits()
        if axis == "cudnn":
            built_in = (build.cudnn for rows in catalog.builds().values() for build in rows)
            wheels = (version for listed in cudnn.wheels().values() for version in listed)
            return {versions.leading(v, 3) for v in (*built_in, *wheels) if v}
        if axis == "torch":
            return torch.releases(self._index, self._context.settings.platform)
        return self._index.project(axis.removeprefix("packages.")).releases()

    def resolve(self, request: StackRequest) -> Stack:
        """Raises `Impossible` where no such stack exists, or else `HarnessError`."""
        return self._stacks.get(request, lambda: self._cached(request))

    def _cached(self, request: StackRequest) -> Stack:
        if request.torch:
            request = replace(request, torch=torch.exact(self._index, request, request.torch))
            if torch.in_catalog(request):
                catalog.matching(request.torch or "", request)
        elif request.cuda or request.cudnn or request.channel == "pytorch":
            raise Impossible(
                "CUDA and cuDNN come with a framework's build, and this cell has none. "
                "Nearest: the same cell with a `torch` axis"
            )
        packages = tuple(
            (name, self._release(name, wanted) if versions.is_series(wanted) else wanted)
            for name, wanted in request.packages
        )
        request = replace(request, packages=packages)
        settings = self._context.settings
        sources = (settings.network.index_variables, settings.pytorch_index, settings.conda_forge)
        path = settings.home / "locks" / f"{digest(LOCK_FORMAT, asdict(request), sources)}.json"
        stack = read_cached(path, Stack)
        if stack is None:
            stack = self._first_that_locks(request)
            write_cached(path, stack)
        return stack

    def _first_that_locks(self, request: StackRequest) -> Stack:
        pins = {name: self._release(name, wanted) for name, wanted in request.packages}
        reasons = []
        for build in self._builds(request):
            try:
                for python in self._pythons(request, build, pins)[:_PYTHONS_TRIED]:
                    try:
                        return self._lock(request, build, python, pins)
                    except NoSolution as error:
                        reasons.append(str(error))
            except NoSolution as error:
                reasons.append(str(error))
        reason = next((each for each in reasons if "Nearest:" in each), None)
        raise Impossible(reason or f"{reasons[0].rstrip('.')}. Nearest: {_without_extras(request)}")

    def _builds(self, request: StackRequest) -> list[Build] | list[None]:
        if not request.torch:
            return [None]
        builds = torch.candidates(self._index, request, request.torch)
        if builds:
            # Other channels and CUDA versions have the same Pythons, so they fail the same way.
            return builds[:1] if torch.in_catalog(request) else builds
        # The pytorch channel's default CUDA is that of the release's PyPI wheel.
        default = self.resolve(StackRequest(request.platform, torch=request.torch)).cuda
        if default is None or not versions.fits(request.cuda or default, default):
            raise Impossible(
                f"name a full `cuda` version for torch {request.torch} on the pytorch channel. "
                f"Nearest: torch {request.torch} (pypi)"
            )
        return torch.candidates(self._index, replace(request, cuda=default), request.torch)

    def _project(self, name: str) -> Project:
        project = self._index.project(name)
        if not project.files:
            raise Impossible(
                f"the package index has no `{name}` for Linux; check its name. "
                "Nearest: the same stack without it"
            )
        return project

    def _release(self, name: str, wanted: str) -> str:
        project = self._project(name)
        found = project.select(wanted)
        if found is None:
            nearest = versions.nearest(wanted, project.releases(yanked=True))
            raise Impossible(f"{name} has no release {wanted}. Nearest: {name} {nearest}")
        return found

    def _pythons(
        self, request: StackRequest, build: Build | None, pins: dict[str, str]
    ) -> list[str]:
        """The Pythons that the framework and every package support, the preferred one first."""
        supported = torch.pythons(self._index, build, PYTHONS) if build else list(PYTHONS)
        asked = request.python if request.python and "." in request.python else None
        left = [versions.leading(asked, 2)] if asked else supported
        if asked and build and left[0] not in supported and left[0] in PYTHONS:
            raise NoSolution(
                f"torch {build.torch} has no build for Python {asked}. "
                f"Nearest: torch {build.torch}, Python {versions.nearest(asked, supported)}"
            )
        for name, version in pins.items():
            project = self._index.project(name)
            fitting = [python for python in left if project.files_for(version, python)]
            if not fitting:
                raise NoSolution(_no_common_python(project, version, left, build))
            left = fitting
        if asked:
            return [asked]
        return sorted(left, key=lambda python: not self._has_wheels(request, python))

    def _has_wheels(self, request: StackRequest, python: str) -> bool:
        requirements = requirements_for(request, python)
        return all(self._first_release(requirement, python) for requirement in requirements)

    def _first_release(self, requirement: Requirement, python: str) -> str | None:
        project = self._project(requirement.name)
        fitting = requirement.specifier.filter(project.releases(yanked=True))
        return next((version for version in fitting if project.files_for(version, python)), None)

    def _lock(
        self, request: StackRequest, build: Build | None, python: str, pins: dict[str, str]
    ) -> Stack:
        interpreter = conda.python(self._context, python)
        locked = Lock(self._context, conda.named(interpreter, "python").version)
        if build:
            build = torch.lock(self._index, locked, request, build)
            if request.cudnn:
                pins = torch.cudnn_swap(self._index, build, request.cudnn) | pins
            locked.outrank_its_pins(pins)
        wanted = [Requirement(f"{name}=={version}") for name, version in pins.items()]
        wanted += requirements_for(request, locked.python)
        locked.add([self._need(each, versions.leading(python, 2)) for each in wanted])
        packages = tuple(package for _, package in sorted(locked.packages.items()))
        stack = Stack(request.platform, locked.python, interpreter, packages)
        if build is None and "torch" in locked.packages:
            # `requires` brought it in, and it needs the same care as on its axis.
            return self.resolve(replace(request, torch=locked.packages["torch"].version))
        if build is None:
            return stack
        build = torch.as_locked(build, packages)
        return replace(
            stack,
            torch=build.torch,
            channel=build.channel,
            cuda=build.cuda,
            cudnn=build.cudnn and versions.leading(build.cudnn, 3),
            sass=build.sass,
            ptx=build.ptx,
        )

    def _need(self, requirement: Requirement, python: str) -> Need:
        project = self._project(requirement.name)
        fitting = list(requirement.specifier.filter(project.releases(yanked=True)))
        if not fitting:
            bound = next(iter(requirement.specifier)).version.removesuffix(".*")
            raise Impossible(
                f"no release meets `{requirement}`. Nearest: {project.name} "
                f"{versions.nearest(bound, project.releases(yanked=True))}"
            )
        # A pin has a time of its own. Anything else only has to exist by then.
        pinned = any(each.operator in ("==", "~=") for each in requirement.specifier)
        order = reversed(fitting) if pinned else iter(fitting)
        date = next(filter(None, (project.date(version, python) for version in order)), None)
        return Need(str(requirement), date, pinned)


def _no_common_python(project: Project, version: str, left: list[str], build: Build | None) -> str:
    pythons = ", ".join(sorted(left, key=versions.parse))
    offered = [v for v in project.releases() if any(project.files_for(v, p) for p in left)]
    nearest = versions.nearest(version, versions.in_range(">=0", offered))
    return (
        f"{project.name} {version} has no build for Python {pythons}"
        + (f", which this stack of torch {build.torch} needs" if build else "")
        + (f". Nearest: {project.name} {nearest}" if nearest else "")
    )


def _without_extras(request: StackRequest) -> str:
    base = f"torch {request.torch}" if request.torch else f"Python {request.python or PYTHONS[0]}"
    if request.packages or request.requires:
        return f"{base}, with one of those versions left open"
    return f"{base}, with the other axes left out"
