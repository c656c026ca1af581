"""Explains why no stack meets a request, and names the nearest stack that would. No I/O."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.catalog.builds import PYTHONS, Build
from harness.core import versions
from harness.core.model.stack import StackRequest
from harness.stacks.frameworks import BY_NAME
from harness.stacks.index import Project


def no_build(project: Project, version: str, left: list[str], build: Build | None = None) -> str:
    """Return a message that a package's release has no file for any Python version in `left`.

    `build` is the framework's build that needs one of those Pythons, if there is one.
    """
    pythons = ", ".join(sorted(left, key=versions.parse))
    offered = [v for v in project.releases() if any(project.files_for(v, p) for p in left)]
    nearest = versions.nearest(version, versions.in_range(">=0", offered))
    return (
        f"the package index has no {project.name} {version} for Python {pythons}"
        + (f", which this stack of {build} needs" if build else "")
        + (f". Nearest: {project.name} {nearest}" if nearest else "")
    )


def of_request(request: StackRequest, reasons: list[str]) -> str:
    """Combine the reasons why each build failed into one message that ends with a suggestion.

    The message gives one main reason, and also conda-forge's reason if that channel was tried.
    """
    parts = [reason.partition(". Nearest: ") for reason in reasons]
    on_conda = [part for part in parts[1:] if "conda-forge" in part[0] + part[2]][:1]
    first = parts[0]
    if not on_conda:
        first = next((part for part in parts if part[2]), first)
    said = [first, *on_conda]
    why = "; ".join(dict.fromkeys(part[0].rstrip(".") for part in said))
    nearest = "; or ".join(dict.fromkeys(part[2] for part in reversed(said) if part[2]))
    return f"{why}. Nearest: {nearest or _without_extras(request)}"


def _without_extras(request: StackRequest) -> str:
    if not request.framework:
        base, paired = f"Python {request.python or PYTHONS[0]}", {}
    else:
        base = f"{request.framework} {request.release}"
        paired = BY_NAME[request.framework].companion_versions(request.release or "")
    limits = [Requirement(f"{n}=={v}") for n, v in request.packages]
    for limit in (*limits, *map(Requirement, request.requires)):
        version = paired.get(canonicalize_name(limit.name))
        if version and not limit.specifier.contains(version):
            return f"{base} with {limit.name} {version}, which a plain `requires` entry gives"
    if request.packages or request.requires:
        return f"{base}, with one of those versions left open"
    others = (request.python, request.cuda, request.cudnn, request.channel)
    if request.framework and not any(others):
        return f"another release of {request.framework}"
    return f"{base}, with the other axes left out"
