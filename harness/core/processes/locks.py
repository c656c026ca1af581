"""File locks that exclude other threads and other runs.

A process that is started under a lock inherits it. If the harness is killed, the next run waits
until that process has gone too, and so never shares a half-built stack or a GPU with it.
"""

import contextlib
import os
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

_held: ContextVar[frozenset[int]] = ContextVar("held", default=frozenset())


def held() -> tuple[int, ...]:
    """Return the file descriptors of this thread's locks."""
    return () if os.name == "nt" else tuple(_held.get())


def take(until: contextlib.ExitStack, path: Path, wait: float = 0, mode: int | None = None) -> bool:
    """Lock the file at `path` until the exit stack `until` closes, and return True.

    Return False if another holder keeps the lock for `wait` seconds.
    """
    lock = FileLock(path) if mode is None else FileLock(path, mode=mode)
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        return False
    until.callback(lock.release)
    # The public way to get the descriptor, `on_acquired`, fails on a file system without flock.
    own = set(filter(None, [lock._context.lock_file_fd]))
    _held.set(_held.get() | own)
    until.callback(lambda: _held.set(_held.get() - own))
    return True
