"""Lists the files near the code that an attempt doesn't get, so a failure can be traced to them."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from harness.core.model.scenario import LeftOut, Mount


def beside(
    folders: Sequence[Path], root: Path | None, files: Collection[str], mounts: Sequence[Mount]
) -> Iterator[LeftOut]:
    """Yield the files and folders near a scenario's code that an attempt doesn't get.

    Look in each of `folders`, the first of which holds the code, and in that first folder's parent.
    The project's folder, `root`, is copied whole, so nothing in it is listed.
    """
    given = {*files, *(mount.target for mount in mounts if not mount.target.startswith("/"))}
    parents = {str(parent) for name in given for parent in PurePosixPath(name).parents}
    for folder in dict.fromkeys(
        each for each in folders if not (root and each.is_relative_to(root))
    ):
        for below in sorted({".", *parents} - given):
            for name in _names_in(folder / below):
                place = str(PurePosixPath(below, name))
                if place not in given and place not in parents:
                    yield LeftOut(place, f"{folder / place} is not copied; add it to `files`")
    above = folders[0].parent
    for name in _names_in(above):
        if name != folders[0].name:
            fix = "set `project` to a folder that holds both it and the code"
            yield LeftOut(f"../{name}", f"{above / name} is not copied; {fix}")


def modules_of(environment: Path, name: str) -> Iterator[LeftOut]:
    """Yield the packages in a virtual environment that was left out of the project's copy.

    `environment` is its folder, and `name` is that folder's path within the project.
    """
    reason = (
        f"the project's environment `{name}` is left out, since each cell has its own stack; add "
        "the package to `requires`"
    )
    for folder in environment.glob("lib/python*/site-packages"):
        for module in _names_in(folder):
            yield LeftOut(f"{name}/{folder.relative_to(environment).as_posix()}/{module}", reason)


def _names_in(folder: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(name for name in os.listdir(folder) if name != "__pycache__")
    return []
