"""A folder counts as built only while it is where, and as, it was when it was marked so."""

import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from harness.files import digest, write_atomically

_MARKER = "harness-built"
_PASSED_OVER = frozenset(("__pycache__", _MARKER))
_turn = threading.Lock()  # Two looks at once would pass Python's own lock back and forth.
# The mark that each folder was last seen to have, and when that look began.
_seen: dict[Path, tuple[str, float]] = {}


def create(folder: Path, fill: Callable[[], None]) -> str:
    """Gives its mark, which no other build of it shares."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        fill()
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    began = time.monotonic()
    mark = f"{_state(folder)} {uuid.uuid4().hex}"
    write_atomically(folder / _MARKER, mark)
    _seen[folder] = mark, began
    return mark


def was_built(folder: Path) -> bool:
    return (folder / _MARKER).is_file()


def if_intact(folder: Path, since: float | None = None) -> str | None:
    """A look that began after `since`, a time of `time.monotonic`, is not repeated."""
    with _turn:
        began = time.monotonic()
        try:
            mark = (folder / _MARKER).read_text()
            seen, when = _seen.get(folder, (None, 0))
            if seen == mark and since is not None and when > since:
                return mark
            _seen.pop(folder, None)
            if not mark.startswith(_state(folder)):
                return None
        except OSError:
            return None
        _seen[folder] = mark, began
        return mark


def _state(folder: Path) -> str:
    """A change to what this covers would discard every stack that users have built."""
    files, folders = [], [str(folder)]
    for each in folders:
        # By its descriptor, so that the kernel need not follow the whole path for each file.
        descriptor = os.open(each, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(descriptor) as entries:
                for entry in entries:
                    if entry.name in _PASSED_OVER:
                        continue
                    path = f"{each}/{entry.name}"
                    if not entry.is_dir(follow_symlinks=False):
                        stat = entry.stat(follow_symlinks=False)
                        # Whole seconds, which is what survives in a CI cache.
                        files.append((path, stat.st_size, int(stat.st_mtime)))
                    else:
                        folders.append(path)
        finally:
            os.close(descriptor)
    return digest(sorted(files))
