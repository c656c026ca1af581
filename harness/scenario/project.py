"""Which files of a project's folder an attempt gets."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.model import Mount
from harness.scenario.document import Document
from harness.scenario.paths import find, is_readable, walk
from harness.text import counted

# A folder with all the entries of one line is an environment, a cache, or the harness's own.
_NOT_THE_PROJECTS = (
    ("pyvenv.cfg",),
    ("conda-meta",),
    ("CACHEDIR.TAG",),
    (".harness-home",),
    (".lock", "logs", "results.json"),
)
# A build that found these would take them for up to date, though they are of another stack.
_BUILT = re.compile(
    r"(^|/)build/(temp\.[^/]*|lib|lib\.[^/]*|bdist\.[^/]*)$|\.(o|cpython-[\w-]+\.so|abi3\.so)$"
)


def folder_of(document: Document, written: str) -> Path | None:
    path = find(document, ("project",), written)
    if path and not path.is_dir():
        document.complain(("project",), f"`{written}` is not a folder; name the project's")
    elif path and path.resolve() in (Path(path.anchor), Path(os.path.expanduser("~")).resolve()):
        problem = f"the project would be all of {path}; use the folder that holds its code"
        document.complain(("project",), problem)
    else:
        return path
    return None


def files_of(
    document: Document, root: Path, mounts: Sequence[Mount], is_built: bool
) -> Iterator[tuple[str, Path]]:
    covered = {root / mount.target for mount in mounts}
    ours = _our_own_files(document.path)
    unreadable = []

    def leaves_out(path: Path) -> bool:
        if path in covered:
            return True
        if not is_readable(path):
            unreadable.append(path.relative_to(root).as_posix())
            return True
        if is_built and (_BUILT.search(path.as_posix()) or _holds(path, ("CMakeCache.txt",))):
            return True
        if path.is_dir():
            # A link to a folder above would bring in all that lies beside the project.
            is_above = path.is_symlink() and root.resolve().is_relative_to(path.resolve())
            return is_above or any(_holds(path, entries) for entries in _NOT_THE_PROJECTS)
        return any(os.path.samestat(path.stat(), each) for each in ours)

    for path in walk(root, leaves_out):
        if path != root:
            yield path.relative_to(root).as_posix(), path
    if unreadable:
        document.notices.append(
            f"{counted(len(unreadable), 'file')} of the project can't be read, and attempts won't "
            f"have {'it' if len(unreadable) == 1 else 'them'}: {', '.join(unreadable[:3])}"
        )


def _holds(folder: Path, entries: Sequence[str]) -> bool:
    return all(os.path.lexists(folder / name) for name in entries)


def _our_own_files(scenario: Path) -> list[os.stat_result]:
    """The scenario, and where our output is sent. A change to them is none to the project."""
    found = []
    for file in (scenario, 1, 2):
        with contextlib.suppress(OSError):
            found.append(os.stat(file))
    return found
