"""A scenario's `build` as a job, and the name that its result is kept under."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.files import digest, to_plain
from harness.model import Cell, Job, Scenario, View, variable_of
from harness.running.project import that_matter
from harness.runtimes.base import Built
from harness.runtimes.standalone import PIP_SETTINGS
from harness.verdicts.faults import INSTALL_FAILED

_SECONDS = 6 * 3600
_START = f"""\
{PIP_SETTINGS}
[ -z "$SSL_CERT_FILE" ] || export PIP_CERT="$SSL_CERT_FILE" REQUESTS_CA_BUNDLE="$SSL_CERT_FILE"
export PIP_CACHE_DIR="${{TMPDIR:-/tmp}}/pip" UV_CACHE_DIR="${{TMPDIR:-/tmp}}/uv"
export PIP_DISABLE_PIP_VERSION_CHECK=1
unset PIP_CONSTRAINT PIP_FIND_LINKS PIP_USER PIP_TARGET PIP_PREFIX
set -e"""
_FOR_COMPILERS = re.compile(
    r"CC|CXX|\w*FLAGS|CPATH|LIBRARY_PATH|DEBUG|FORCE_\w+|CMAKE_\w+|NVCC_\w+|\w*ARCH_LIST|CUDAARCHS"
)
_BUILD_FILE = re.compile(r"(.*/)?(setup\.py|pyproject\.toml|CMakeLists\.txt|Makefile|meson\.build)")


def job_of(cell: Cell, defaults: Mapping[str, str]) -> Job:
    """`defaults` are the toolkit's variables. It sees neither the snippet nor the mounts."""
    scenario = cell.scenario
    return Job(
        command=("sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$0"', _script(scenario)),
        timeout=_SECONDS,
        files={name: path for name, path in scenario.files.items() if isinstance(path, Path)},
        env={**defaults, **scenario.env, **_axes_that_it_reads(cell)},
        network=True,
    )


def in_view(job: Job, view: View, built: Built) -> Job:
    """The build's id changes with its stack, lines, variables and sources."""
    stamps = {name: view.stamps[name] for name in job.files}
    stack = built.installed.identity or to_plain(built.description)
    name = f"{digest(stack, job.command, dict(job.env))}-{digest(that_matter(stamps))}"
    return replace(job, view=replace(view, stamps=stamps, build=name, makes_the_build=True))


def _script(scenario: Scenario) -> str:
    lines = [_START]
    for arguments in scenario.installs:
        # An extension must be compiled against the stack. Other packages may need their own tools.
        ways = [["--no-build-isolation"]] if scenario.toolkit else [[], ["--no-build-isolation"]]
        tries = (shlex.join(["python", "-m", "pip", "install", *way, *arguments]) for way in ways)
        complaint = shlex.quote(f"{INSTALL_FAILED} {arguments[-1]}")
        lines.append(f"{' || '.join(tries)} || {{ printf '%s\\n' {complaint}; exit 1; }}")
    # `set -e` alone passes over a failure inside `a && b`.
    return "\n".join([*lines, *(f"{line}\n\n(exit $?)" for line in scenario.build)])


def _axes_that_it_reads(cell: Cell) -> dict[str, str | None]:
    """Others would only cause the same build again."""
    given = {name: value for axis, value in cell.axes.items() if (name := variable_of(axis))}
    lines = "\n".join(cell.scenario.build)
    texts = [
        path.read_bytes()
        for name, path in cell.scenario.files.items()
        if given and isinstance(path, Path) and (_BUILD_FILE.fullmatch(name) or name in lines)
        if path.is_file() and path.stat().st_size < 1 << 20
    ]
    return {
        name: value
        for name, value in given.items()
        if _FOR_COMPILERS.fullmatch(name) or name in lines or any(name.encode() in t for t in texts)
    }
