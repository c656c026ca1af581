"""Chooses a build of torch, and locks it with the cuDNN asked for."""

import re
from collections.abc import Iterable
from dataclasses import replace

from harness import versions
from harness.catalog import cudnn
from harness.catalog import torch as catalog
from harness.catalog.torch import Build
from harness.errors import HarnessError, Impossible
from harness.model import Package, StackRequest
from harness.stacks.channels import pypi, pytorch
from harness.stacks.index import Index
from harness.stacks.lock import Lock, Need
from harness.stacks.uv import NoSolution

_CHANNELS = {"pypi": pypi.locate, "pytorch": pytorch.locate}


def releases(index: Index, platform: str) -> list[str]:
    """The index's, or the catalog's where the index doesn't answer."""
    try:
        return index.project("torch").releases() or list(catalog.builds())
    except HarnessError:
        if platform != catalog.PLATFORM:
            raise
        return list(catalog.builds())


def exact(index: Index, request: StackRequest, wanted: str) -> str:
    """The release that a series stands for. A full version needs no index."""
    public, plus, local = wanted.partition("+")
    if versions.is_series(public):
        known = releases(index, request.platform)
        found = versions.select(public, known)
        if found is None:
            nearest = versions.nearest(public, known)
            raise Impossible(f"torch has no {public} series. Nearest: torch {nearest}")
        public = found
    return str(versions.parse(public + plus + local))


def in_catalog(request: StackRequest) -> bool:
    return request.platform == catalog.PLATFORM and request.torch in catalog.builds()


def candidates(index: Index, request: StackRequest, release: str) -> list[Build]:
    """The builds to try, in order. A release that the catalog doesn't know is tried anyway."""
    if in_catalog(request):
        return catalog.matching(release, request)
    public, _, local = release.partition("+")
    if local:
        if request.cuda or request.cudnn or request.channel == "pypi":
            raise Impossible(
                f"torch {release} has no CUDA, and is only on the pytorch channel. "
                f"Nearest: torch {public}"
            )
        return [Build(public, "pytorch", None, release)]
    builds = []
    if request.channel != "pytorch":
        builds.append(Build(release, "pypi", None, release))
    if request.channel != "pypi" and request.cuda and "." in request.cuda:
        version = f"{release}+{versions.variant_of_cuda(request.cuda)}"
        builds.append(Build(release, "pytorch", request.cuda, version))
    project = index.project("torch")
    if request.channel != "pytorch" and len(builds) == 1 and not project.select(release):
        nearest = versions.nearest(release, releases(index, request.platform))
        raise Impossible(f"the package index has no torch {release}. Nearest: torch {nearest}")
    return builds


def pythons(index: Index, build: Build, series: Iterable[str]) -> list[str]:
    """Those of `series` that the build is known to support, or all where nothing is known."""
    if build.pythons is not None:
        # The 1.13 wheels for Python 3.11 were a preview.
        preview = "3.11" if build.torch.startswith("1.") else None
        return sorted((p for p in series if p in build.pythons), key=lambda p: p == preview)
    project = index.project("torch")
    return [p for p in series if project.files_for(build.torch, p)] or list(series)


def lock(index: Index, locked: Lock, request: StackRequest, build: Build) -> Build:
    """Adds the build to the lock, and returns it with what its dependencies show."""
    series = versions.leading(locked.python, 2)
    requirement = _CHANNELS[build.channel](locked.context, index, build, series)
    date = index.project("torch").date(build.torch, series)
    # torch needs NumPy without always declaring it, and before 2.3 it needs NumPy 1.
    numpy = "numpy<2" if versions.parse(build.torch) < versions.parse("2.3") else "numpy"
    locked.add([Need(requirement, date), Need(numpy, date)])
    # The scenario may ask for another NumPy. Otherwise this one stays.
    locked.requirements[locked.requirements.index(numpy)] = "numpy"

    build = as_locked(build, locked.packages.values())
    if request.cuda and build.cuda and not versions.fits(request.cuda, build.cuda):
        raise NoSolution(
            f"torch {build.torch} has no build for CUDA {request.cuda}. "
            f"Nearest: torch {build.torch}, CUDA {build.cuda} ({build.channel})"
        )
    return build


def cudnn_swap(index: Index, build: Build, wanted: str) -> dict[str, str]:
    """The package that gives the build another cuDNN; none where its own is the one asked for."""
    if build.cudnn is None or build.cuda is None:
        return {}  # Only the run can tell, and it checks.
    if build.cudnn_link == "wheel":
        project = index.project(cudnn.package_for(build.cuda))
        # A bare major version leaves the build's own; a series means its newest.
        if catalog.own_cudnn_fits(build, wanted) and wanted.count(".") != 1:
            return {}
        found = project.select(wanted)
        if found and cudnn.can_replace(build.cudnn, found):
            return {project.name: found}
        choices = [v for v in project.releases() if cudnn.can_replace(build.cudnn, v)]
    elif catalog.own_cudnn_fits(build, wanted):
        return {}
    else:
        choices = []
    nearest = versions.leading(versions.nearest(wanted, choices) or build.cudnn, 3)
    raise NoSolution(
        f"{catalog.why_not_cudnn(build, wanted)}. "
        f"Nearest: torch {build.torch}, CUDA {build.cuda}, cuDNN {nearest} ({build.channel})"
    )


def as_locked(build: Build, packages: Iterable[Package]) -> Build:
    """A wheel's own dependencies outrank the catalog."""
    for package in packages:
        if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", package.name) and build.cuda is None:
            build = replace(build, cuda=versions.leading(package.version, 2))
        if re.fullmatch(r"nvidia-cudnn-cu\d+", package.name) and build.cudnn_link in (
            None,
            "wheel",
        ):
            build = replace(build, cudnn=package.version, cudnn_link="wheel")
    return build
