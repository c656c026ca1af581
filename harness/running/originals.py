"""Detects changes to the files that a run reads in place.

Those are its read-only mounts, and the files that were too large for its frozen copy. Cells that
ran before and after such a change can't be compared, so the later ones get no verdict.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from harness.core.model.scenario import Listing, Originals

_NOT_DATA = ("__pycache__", ".git")  # Python and Git write to these even when they only read.
# Reading such a file changes its folder's date, by adding __pycache__ or SQLite's journal.
_SUFFIXES_THAT_TOUCH_FOLDER = (".py", ".db", ".sqlite", ".sqlite3")


def stamp_of(found: os.stat_result) -> str:
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def listing_of(source: str, ours: Collection[str]) -> Listing:
    """Return a summary of the files in the mount at `source`, by which a change can be noticed.

    `ours` holds the real paths that the run itself writes to, and they are left out.
    """
    content, newest = hashlib.sha256(), (0, source)
    inside, linked = os.path.realpath(source) + os.sep, set()
    for path, real, found, is_dated in _walk(source, ours):
        if path != source and not real.startswith(inside):
            linked.add(real if stat.S_ISDIR(found.st_mode) else os.path.dirname(real))
        state = "" if stat.S_ISDIR(found.st_mode) else f"{found.st_size} {found.st_mtime_ns}"
        content.update(os.fsencode(f"{path}\0{state}\0"))
        if is_dated:
            newest = max(newest, (found.st_ctime_ns, path))
    outermost = sorted(each for each in linked if os.path.dirname(each) not in linked)
    return Listing(content.hexdigest(), *newest, tuple(outermost))


def _walk(source: str, ours: Collection[str]) -> Iterator[tuple[str, str, os.stat_result, bool]]:
    """Yield each file and folder in the mount at `source`, except the run's own paths in `ours`.

    Each item is a path, its real path, its status, and whether a new date on it means changed data.
    """
    above_ours = {str(parent) for path in ours for parent in Path(path).parents}
    waiting, listed = [(source, os.path.realpath(source))], set()
    while waiting:
        path, real = waiting.pop()
        try:
            found = os.stat(path)
        except OSError:
            continue
        if not stat.S_ISDIR(found.st_mode):
            # A device, a socket or a pipe gets new dates by being used.
            if stat.S_ISREG(found.st_mode):
                yield path, real, found, True
        elif real not in listed:
            listed.add(real)
            entries = _entries(path)
            waiting += [
                (each.path, inner)
                for each in entries
                if (inner := _real_path(each, real)) not in ours and each.name not in _NOT_DATA
            ]
            if real not in above_ours:
                is_touched = any(e.name.endswith(_SUFFIXES_THAT_TOUCH_FOLDER) for e in entries)
                yield path, real, found, not is_touched


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)
    return []


def _real_path(entry: os.DirEntry[str], real_folder: str) -> str:
    is_link = entry.is_symlink()
    return os.path.realpath(entry.path) if is_link else os.path.join(real_folder, entry.name)


def changed_file(originals: Originals) -> str | None:
    """Return an error message if a file that was too large to freeze has changed, else None."""
    for path, stamp in originals.files.items():
        with contextlib.suppress(OSError):
            if stamp_of(os.stat(path)) == stamp:
                continue
        return (
            f"{path} changed during the run, and is past the size limit of the run's frozen "
            "copy; run again once it no longer changes"
        )
    return None


def changed_mount(originals: Originals) -> str | None:
    """Return an error message if a read-only mount has changed, else None."""
    for source, before in originals.mounts.items():
        now = listing_of(source, originals.ours)
        if (now.digest, now.newest_ns) != (before.digest, before.newest_ns):
            path = now.newest_path if now.newest_ns > before.newest_ns else source
            return (
                f"{path} changed during the run, in a read-only mount; run again once it no "
                "longer changes, or add `:rw` to the mount if the code is meant to write there"
            )
    return None
