"""Child processes and waits that end when the run is interrupted."""

import contextlib
import itertools
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from harness.errors import HarnessError, Stopped
from harness.text import last_lines, one_line, without_colour, without_credentials

POLL_SECONDS = 0.1
_GRACE_SECONDS = 10


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def log(self) -> str:
        return without_credentials(without_colour(self.stdout + self.stderr))

    @property
    def complaint(self) -> str:
        """The line that most likely says what went wrong."""
        lines = [line for line in self.stderr.splitlines() if "--help'" not in line]
        said = last_lines("\n".join(lines)) or f"exit code {self.code}"
        return one_line(without_credentials(said))


class Interrupted(Stopped):
    """Carries what a stopped process had printed."""

    def __init__(self, finished: Finished) -> None:
        super().__init__()
        self.finished = finished


class _Stop(threading.Event):
    def __init__(self) -> None:
        super().__init__()
        self.branches: list[threading.Event] = []

    def set(self) -> None:
        super().set()
        for branch in self.branches:
            branch.set()


class Processes:
    def __init__(self) -> None:
        self.stop = _Stop()
        self.is_cut_off = False  # from the machine that they talk to

    def branch(self) -> "Processes":
        branch = Processes()
        self.stop.branches.append(branch.stop)
        return branch

    def cut_off(self) -> None:
        self.is_cut_off = True
        self.stop.set()

    def check(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def run(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        feed: Callable[[IO[bytes]], object] | None = None,
        stdin: IO[bytes] | None = None,
        timeout: float | None = None,
        cleanup: bool = False,
    ) -> Finished:
        """Runs to the end. A `cleanup` command runs even after an interruption.

        A process that is given a `feed` keeps its input open, and is asked to stop by closing it.
        """
        if not cleanup:
            self.check()
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            source = subprocess.PIPE if feed else stdin or subprocess.DEVNULL
            process = _start(command, env, source, stdout, stderr)
            feeder = _Feeder(feed, process.stdin) if feed and process.stdin else None
            try:
                ended = self._wait(process, timeout, feeder, cleanup)
            finally:
                _end(process, feeder.pipe if feeder else None)
            finished = Finished(process.returncode, _read(stdout), _read(stderr))
        if feeder and feeder.error:
            raise HarnessError(f"can't copy the scenario's files: {feeder.error}")
        if ended:
            return finished
        if self.stop.is_set() and not cleanup:
            raise Interrupted(finished)
        name = Path(command[0]).name
        raise HarnessError(f"{name} gave no answer within {timeout:.0f} s", finished.log)

    @contextlib.contextmanager
    def kept_open(self, command: Sequence[str], env: Mapping[str, str]) -> Iterator[str]:
        """Gives the line that a process prints once it is ready. It ends when its input closes."""
        self.check()
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = _start(command, env, subprocess.PIPE, stdout, stderr)
            assert process.stdin
            try:
                while not (line := os.pread(stdout.fileno(), 4096, 0)).endswith(b"\n"):
                    if process.poll() is not None:
                        finished = Finished(process.returncode, "", _read(stderr))
                        raise HarnessError(finished.complaint, finished.log)
                    self.stop.wait(POLL_SECONDS / 2)
                    self.check()
            except BaseException:
                _end(process, None)
                process.stdin.close()
                raise
            try:
                yield line.decode(errors="replace").strip()
            finally:
                _end(process, process.stdin)

    def attach(self, command: Sequence[str | Path], env: Mapping[str, str]) -> int:
        """Gives it our input and output. The exit code is as a shell would show it."""
        self.check()
        # On a terminal it must stay in our session to get that terminal.
        on_terminal = os.isatty(0)
        try:
            process = subprocess.Popen(command, env=env, start_new_session=not on_terminal)
        except OSError as error:
            raise HarnessError(f"can't start {command[0]}: {error.strerror}") from error
        try:
            code = process.wait()
        finally:
            if on_terminal:
                process.terminate()
            _end(process, None)
        return code if code >= 0 else 128 - code

    def _wait(
        self,
        process: subprocess.Popen[bytes],
        timeout: float | None,
        feeder: "_Feeder | None",
        cleanup: bool,
    ) -> bool:
        deadline = time.monotonic() + (timeout or float("inf"))
        while time.monotonic() < deadline and (cleanup or not self.stop.is_set()):
            if feeder and feeder.error:
                break
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
                return True
        return False

    @contextlib.contextmanager
    def holding(self, *paths: Path) -> Iterator[Path]:
        """A lock among threads and among runs: the first of these that is free."""
        for path in itertools.cycle(paths):
            self.check()
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path)
            with contextlib.suppress(Timeout):
                lock.acquire(timeout=POLL_SECONDS if path == paths[-1] else 0)
                break
        try:
            yield path
        finally:
            lock.release()


class _Feeder:
    """Writes to a process from a thread, since a full pipe blocks."""

    def __init__(self, feed: Callable[[IO[bytes]], object], pipe: IO[bytes]) -> None:
        self.pipe = pipe
        self.error: OSError | None = None
        threading.Thread(target=self._write, args=(feed,), daemon=True).start()

    def _write(self, feed: Callable[[IO[bytes]], object]) -> None:
        try:
            feed(self.pipe)
        except (BrokenPipeError, ValueError):
            pass  # The process has gone, and its exit says why.
        except OSError as error:
            self.error = error


def _start(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None,
    stdin: IO[bytes] | int,
    stdout: IO[bytes],
    stderr: IO[bytes],
) -> subprocess.Popen[bytes]:
    try:
        # Its own group, so that Ctrl-C reaches us alone and we choose the order of cleanup.
        return subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=env,
            bufsize=0,
            start_new_session=True,
        )
    except OSError as error:
        raise HarnessError(f"can't start {command[0]}: {error.strerror}") from error


def _end(process: subprocess.Popen[bytes], its_input: IO[bytes] | None) -> None:
    if its_input:
        its_input.close()
    else:
        _signal(process, signal.SIGTERM)
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        _signal(process, getattr(signal, "SIGKILL", signal.SIGTERM))  # Windows has no SIGKILL.
        process.wait()


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    if process.poll() is not None:
        return
    if os.name == "nt":
        process.kill()
        return
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def _read(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
