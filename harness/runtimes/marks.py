"""A folder counts as built only while it is where, and as, it was when it was marked so."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.files import digest, write_atomically

_MARKER = "harness-built"


def create(folder: Path, fill: Callable[[], None]) -> str:
    """Gives its mark, which no other build of it shares."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        fill()
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    mark = f"{_state(folder)} {uuid.uuid4().hex}"
    write_atomically(folder / _MARKER, mark)
    return mark


def was_built(folder: Path) -> bool:
    return (folder / _MARKER).is_file()


def if_intact(folder: Path) -> str | None:
    try:
        mark = (folder / _MARKER).read_text()
        return mark if mark.startswith(_state(folder)) else None
    except OSError:
        return None


def _state(folder: Path) -> str:
    return digest(sorted(_files(str(folder))))


def _files(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in ("__pycache__", _MARKER):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path)
            else:
                stat = entry.stat(follow_symlinks=False)
                # Whole seconds, which is what survives in a CI cache.
                yield entry.path, stat.st_size, int(stat.st_mtime)
