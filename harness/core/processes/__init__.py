"""Runs child processes and waits for locks, and stops both when the run is interrupted."""

import contextlib
import itertools
import os
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from harness.core.errors import HarnessError, Stopped
from harness.core.processes import janitor, locks
from harness.core.processes.child import Child, Feed, Finished, end, log_command
from harness.probe.capture import Capture

__all__ = ["POLL_SECONDS", "Finished", "Interrupted", "Processes"]

POLL_SECONDS = 0.1


class Interrupted(Stopped):
    """Raised when an interruption stops a process. It carries the process's output so far."""

    def __init__(self, finished: Finished) -> None:
        super().__init__()
        self.finished = finished


class _Stop(threading.Event):
    """An event that also sets the events of its branches."""

    def __init__(self) -> None:
        super().__init__()
        self.branches: list[threading.Event] = []

    def set(self) -> None:
        super().set()
        for branch in self.branches:
            branch.set()


class Processes:
    """A group of child processes and lock waits that are all stopped by setting `stop`."""

    def __init__(self) -> None:
        self.stop = _Stop()
        self.is_cut_off = False  # the machine that the processes talk to stopped answering
        self._background: list[threading.Thread] = []
        self._background_lock = threading.Lock()

    def branch(self) -> "Processes":
        """Return a group that stops with this one, and can also be stopped alone."""
        branch = Processes()
        self.stop.branches.append(branch.stop)
        if self.stop.is_set():
            branch.stop.set()
        return branch

    def cut_off(self) -> None:
        """Stop the group because its machine no longer answers, so no cleanup is tried there."""
        self.is_cut_off = True
        self.stop.set()

    def check(self) -> None:
        """Raise `Stopped` if the group has been stopped."""
        if self.stop.is_set():
            raise Stopped

    def run(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        feed: Feed | None = None,
        stdin: IO[bytes] | None = None,
        last_words: bytes | None = None,
        stdout: Capture | None = None,
        timeout: float | None = None,
        cleanup: bool = False,
    ) -> Finished:
        """Run a command to its end. A `cleanup` command runs even after an interruption.

        `feed` is a function that writes to the process's input. The input then stays open, and
        closing it asks the process to stop. A process that has printed the bytes `last_words`,
        which end its answer, counts as a success, and exits in the background. Raise on a timeout
        or an interruption.
        """
        if not cleanup:
            self.check()
        child = Child(command, env, feed, stdin, last_words, stdout)
        try:
            ended = self._wait(child, timeout, cleanup)
        except BaseException:
            child.finish()
            raise
        if child.has_answered:
            self._finish_in_background(child)
            finished = Finished(0, child.stdout.text(), "")
        else:
            finished = child.finish()
        if child.feed_error:
            raise HarnessError(f"can't copy the scenario's files: {child.feed_error}")
        if ended:
            return finished
        if self.stop.is_set() and not cleanup:
            raise Interrupted(finished)
        raise HarnessError(f"{child.name} gave no answer within {timeout:.0f} s", finished.log)

    def _finish_in_background(self, child: Child) -> None:
        thread = threading.Thread(target=child.finish)
        thread.start()
        with self._background_lock:
            self._background = [*(each for each in self._background if each.is_alive()), thread]

    def join_background(self) -> None:
        """Wait for the processes that have printed their `last_words` to exit."""
        for thread in self._background:
            thread.join()

    @contextlib.contextmanager
    def kept_open(self, command: Sequence[str], env: Mapping[str, str]) -> Iterator[str]:
        """Keep a process running during the block, and yield the line it prints when ready.

        The process must exit when its input closes.
        """
        self.check()
        child = Child(command, env, feed=lambda _: None)
        try:
            while not (line := child.stdout.text()).endswith("\n"):
                if child.ends_within(POLL_SECONDS / 2):
                    finished = child.finish()
                    raise HarnessError(finished.complaint, finished.log)
                self.check()
        except BaseException:
            child.finish(at_once=True)
            raise
        try:
            yield line.strip()
        finally:
            child.finish()

    def attach(self, command: Sequence[str | Path], env: Mapping[str, str]) -> int:
        """Run a command on our own input and output. Return its exit code as a shell would."""
        self.check()
        # On a terminal, the process must stay in our session to keep that terminal.
        on_terminal = os.isatty(0)
        log_command(command)
        try:
            process = subprocess.Popen(command, env=env, start_new_session=not on_terminal)
        except OSError as error:
            raise HarnessError(f"can't start {command[0]}: {error.strerror}") from error
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(end, process, None)
            if on_terminal:  # The process has no group of its own for `end` or the janitor to stop.
                cleanup.callback(process.terminate)
            else:
                cleanup.enter_context(janitor.cleanup_on_kill("end", process.pid))
            code = process.wait()
        return code if code >= 0 else 128 - code

    def _wait(self, child: Child, timeout: float | None, cleanup: bool) -> bool:
        deadline = time.monotonic() + (timeout or float("inf"))
        while time.monotonic() < deadline and (cleanup or not self.stop.is_set()):
            if child.feed_error:
                break
            if child.ends_within(POLL_SECONDS) or child.has_answered:
                return True
        return False

    @contextlib.contextmanager
    def holding(self, *paths: Path) -> Iterator[Path]:
        """Lock the first free path against other threads and runs, and yield that path."""
        with contextlib.ExitStack() as held:
            for path in itertools.cycle(paths):
                self.check()
                path.parent.mkdir(parents=True, exist_ok=True)
                if locks.take(held, path, POLL_SECONDS if path == paths[-1] else 0):
                    break
            yield path
