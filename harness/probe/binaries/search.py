"""Finds the files in a folder that may hold GPU code."""

import os
import stat
from typing import Callable, Iterable, Iterator


def files_in(
    root: str, is_wanted: "Callable[[str], bool]", failed: "Callable[[str, OSError], None]"
) -> "Iterator[str]":
    """Yield the wanted files below `root`, without following symlinks to folders."""
    folders = [root]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif is_wanted(entry.name):
                        yield entry.path
        except OSError as error:
            failed(folder, error)


def each_once(paths: "Iterable[str]") -> "list[str]":
    """Return one path for each regular file in `paths`, preferring a path that is no symlink."""
    found: "dict[object, str]" = {}
    for path in sorted(paths, key=lambda path: (os.path.islink(path), path)):
        try:
            status = os.stat(path)
        except OSError:
            continue  # a link to nothing
        if stat.S_ISREG(status.st_mode):
            found.setdefault((status.st_dev, status.st_ino or path), path)
    return sorted(found.values())
