"""The user's package index: PyPI, or their mirror of it."""

from harness import versions
from harness.catalog.torch import Build
from harness.context import Context
from harness.stacks.index import Index
from harness.stacks.uv import NoSolution


def locate(context: Context, index: Index, build: Build, python: str) -> str:
    project = index.project("torch")
    if not project.files_for(build.version, python):
        offered = [v for v in project.releases() if project.files_for(v, python)]
        nearest = versions.nearest(build.torch, offered)
        raise NoSolution(
            f"the package index has no torch {build.version} for Python {python}"
            + (f". Nearest: torch {nearest}, Python {python} (pypi)" if nearest else "")
        )
    return f"torch=={build.version}"
