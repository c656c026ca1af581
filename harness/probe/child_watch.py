"""Reports on a process's children: who started each, and which were killed or died of a signal."""

import os
import sys

from .patching import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_ENDING_SIGNALS = (1, 2, 3, 9, 15)  # SIGHUP, SIGINT, SIGQUIT, SIGKILL and SIGTERM
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# These start workers on behalf of whoever calls them.
_WRAPPERS = ("/_harness_probe/", "/torch/multiprocessing/", "/multiprocess/")


def is_users_file(path: str) -> bool:
    """Return whether a source file is the user's, and not Python's or an installed package's.

    The project's own build is installed beside the working folder, and counts as the user's.
    """
    if path.startswith("<") or "/_harness_probe/" in path:
        return False
    if path.startswith(os.environ.get("HARNESS_PROBE_LIVE", "\0")):
        return True
    return not (path.startswith(_STANDARD_LIBRARY) or _is_installed(path))


def _is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


class ChildWatch:
    def __init__(self, write: "Callable[..., None]", stacks_folder: str) -> None:
        self.write = write
        self.stacks_folder = stacks_folder
        self.last_was_users = False

    def is_called_by_the_user(self) -> bool:
        """Return whether the nearest caller outside the standard library is the user's code.

        A pool replaces its workers from a thread that has no such caller. In that case, return the
        same answer as the previous call.
        """
        frame: "Any" = sys._getframe()
        while frame:
            path = frame.f_code.co_filename
            is_users = is_users_file(path) or path in ("<string>", "<stdin>")
            if is_users or (_is_installed(path) and not any(each in path for each in _WRAPPERS)):
                self.last_was_users = is_users
                break
            frame = frame.f_back
        return self.last_was_users

    def install(self, after_fork: "Callable[[bool], None]") -> None:
        fork, waitpid, system, write = os.fork, os.waitpid, os.system, self.write

        def watched_fork() -> int:
            pid = fork()
            if pid == 0:
                after_fork(self.is_called_by_the_user())
            return pid

        def watched_waitpid(pid: int, options: int) -> "tuple[int, int]":
            child, status = waitpid(pid, options)
            if 0 < status & 0x7F < 0x7F:  # It is also called at shutdown, when `os` may be gone.
                write("died", child=child, signal=status & 0x7F)
            return child, status

        def watched_system(command: "Any") -> int:
            status = system(command)
            # A shell reports its child's signal as the exit code 128 + signal.
            number = os.WEXITSTATUS(status) - 128 if os.WIFEXITED(status) else os.WTERMSIG(status)
            if number > 0:
                write("died", child=None, signal=number)
            return status

        replace(os, fork=watched_fork, waitpid=watched_waitpid, system=watched_system)
        replace(os, kill=self.watched_kill(os.kill), killpg=self.watched_kill(os.killpg))

    def watched_kill(self, kill: "Callable[[int, int], None]") -> "Any":
        def report_and_kill(pid: int, number: int) -> None:
            if number in _ENDING_SIGNALS and pid != os.getpid() and not self.has_crashed(pid):
                self.write("stopped", child=pid)
            kill(pid, number)

        return report_and_kill

    def has_crashed(self, pid: int) -> bool:
        """Return whether a child has written a crash dump.

        A pool also terminates a worker that has crashed, and that must still count as a crash.
        """
        try:
            return os.stat(os.path.join(self.stacks_folder, str(pid))).st_size > 0
        except OSError:
            return False

    def watch_starts(self, process_class: "Any") -> None:
        """Patch `process_class.start` to report whether the user's code started each worker.

        If a worker starts as a new interpreter, only its parent can tell that.
        """
        start = process_class.start

        def watched_start(process: "Any") -> None:
            start(process)
            self.write("worker", child=process.pid, is_users=self.is_called_by_the_user())

        process_class.start = watched_start
