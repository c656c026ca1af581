"""Checks whether a release with wheels only for other Pythons compiles, as pip would try."""

import re

from harness.core.errors import HarnessError
from harness.stacks import conda, uv
from harness.stacks.index import Index

NEVER_COMPILED = ("numpy",)
# A package with a larger wheel is not compiled. PyYAML, MarkupSafe and psutil are smaller, and
# compile in seconds. SciPy and pandas take long.
_LARGEST_WHEEL = 2_000_000


def unreadable(error: HarnessError) -> tuple[str, str] | None:
    """Return the package and release whose source archive uv failed to read, or None."""
    found = re.search(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", error.log)
    return (found[1], found[2]) if found and not uv.is_download_failure(error.log) else None


def why_not_compiled(index: Index, name: str, version: str, python: str) -> str | None:
    """Return why a release can't be compiled for a Python series, or None if it can.

    Only compiling the release shows that it can, so this may take a while.
    """
    lacks = f"{name} {version} has no build for Python {python}"
    if not index.project(name).has_source(version, python):
        return lacks
    if name in NEVER_COMPILED or index.wheel_size(name, version) > _LARGEST_WHEEL:
        return f"{lacks}, and is too large to compile"

    def try_to_compile() -> str | None:
        interpreter = conda.interpreter(index.context, python)
        options = [f"--only-binary={each}" for each in NEVER_COMPILED]
        with index.context.progress.doing(f"Compiling {name} {version} for Python {python}"):
            builds = uv.installs(index.context, f"{name}==={version}", interpreter, options)
        return None if builds else f"{lacks}, and its source does not compile here"

    return index.compile_results.get((name, version, python), try_to_compile)
