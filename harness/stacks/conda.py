"""Pythons and build tools, from conda-forge."""

import json
import sys
import tempfile
from pathlib import Path

from harness import versions
from harness.context import Context
from harness.errors import HarnessError, Impossible
from harness.files import digest, from_plain, read_cached, to_plain, write_atomically
from harness.model import CondaPackage

Packages = tuple[CondaPackage, ...]

_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def python(context: Context, wanted: str) -> Packages:
    """The newest CPython whose version starts with `wanted`, and what it needs."""
    found = solve(context, _python_spec(wanted))
    if found:
        return found
    series = versions.leading(wanted, 2)
    nearest = solve(context, _python_spec(series)) or solve(context, _python_spec("3"))
    raise Impossible(
        f"conda-forge has no Python {wanted}. Nearest: Python {named(nearest, 'python').version}"
    )


def _python_spec(version: str) -> str:
    # Neither PyPy nor a free-threaded build.
    return f"python[version='{version}.*', build='^(\\d+|h[0-9a-f]+_\\d+)(_cpython|_cp\\d+)?$']"


def named(packages: Packages, name: str) -> CondaPackage:
    for package in packages:
        if package.name == name:
            return package
    raise HarnessError(f"conda-forge offers no {name} for this platform")


def solve(context: Context, spec: str, *, tarballs: bool = False) -> Packages:
    """Empty where there is no solution. An answer is kept, so that later stacks share it."""
    settings = context.settings
    request = {
        "channel": settings.conda_forge,
        "specs": [spec],
        "subdir": _SUBDIRS[settings.platform],
        "tarballs": tarballs,
    }
    path = settings.home / "locks" / f"conda-{digest(request)}.json"
    with context.processes.holding(path.with_suffix(".lock")):
        found = read_cached(path, Packages)
        if not found:
            found = from_plain(Packages, json.loads(_ask(context, request)))
            write_atomically(path, json.dumps([to_plain(package) for package in found]))
    return found


def install(context: Context, packages: Packages, prefix: Path) -> None:
    """With no lasting cache, whose hard links would keep a change made to the installed files."""
    with tempfile.TemporaryDirectory(dir=context.settings.home) as cache:
        records = [to_plain(package) for package in packages]
        _ask(context, {"packages": records, "prefix": str(prefix), "cache": cache})


def _ask(context: Context, request: dict[str, object]) -> str:
    request = {"cache": str(context.settings.home / "conda"), **request}
    finished = context.processes.run(
        [sys.executable, Path(__file__).with_name("conda_worker.py"), json.dumps(request)],
        env=context.settings.installer_environment(),
    )
    if finished.code:
        raise HarnessError(f"conda-forge could not be used: {finished.complaint}", finished.log)
    return finished.stdout
