"""Marks temporary folders as in use, so that a later run can remove the abandoned ones."""

import contextlib
import errno
import os

from . import processes, workspace

PREFIX = "harness-"
_TEST_WRITE_BYTES = 1 << 14


def _marker() -> str:
    """Return the name of the lock file that marks a folder as in use.

    It includes the host name, since a lock may not reach another machine that shares the folder.
    """
    return ".in-use-on-" + (os.uname().nodename if hasattr(os, "uname") else "")


def _lock(descriptor: int) -> None:
    try:
        import fcntl
    except ImportError:
        raise OSError("this system has no flock") from None
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def claim(folder: str) -> int:
    """Mark a folder as in use until the returned descriptor is closed, or this process ends."""
    unlocked = os.path.join(folder, ".claimed")
    descriptor = os.open(unlocked, os.O_CREAT | os.O_WRONLY, 0o600)
    # Without file locks the folder gets no marker, and is never taken for abandoned.
    with contextlib.suppress(OSError):
        _lock(descriptor)
        os.rename(unlocked, os.path.join(folder, _marker()))
    return descriptor


def remove_abandoned(parent: str) -> None:
    """Remove this user's folders in `parent` that were claimed, but are not locked any more."""
    for name in os.listdir(parent):
        folder = os.path.join(parent, name)
        if name.startswith(PREFIX) and not os.path.islink(folder):
            with contextlib.suppress(OSError), open(os.path.join(folder, _marker()), "r+b") as mark:
                _lock(mark.fileno())
                if os.stat(folder).st_uid == os.getuid():
                    _kill_leftover_processes(folder)
                    workspace.remove(folder)


def _kill_leftover_processes(folder: str) -> None:
    """Kill the processes that an attempt left running when its supervisor was killed."""
    variable = b"HARNESS_PROBE=" + os.fsencode(os.path.realpath(folder))
    with contextlib.suppress(OSError):
        processes.kill_all(lambda: processes.started_with(variable))


def is_full(folder: str) -> bool:
    """Return whether a small write to `folder` fails for lack of space.

    Only a real write accounts for quotas, and for blocks that are reserved for root.
    """
    path = os.path.join(folder, ".room")
    try:
        with open(path, "wb") as file:
            file.write(bytes(_TEST_WRITE_BYTES))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(path)
    return False
