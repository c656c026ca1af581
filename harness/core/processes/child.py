"""Starts one child process and captures its output in pipes, which a full disk can't truncate."""

import contextlib
import logging
import os
import re
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from harness.core import logs
from harness.core.errors import HarnessError
from harness.core.processes import janitor, locks
from harness.core.secrets import scrub
from harness.core.text import last_lines, one_line, without_colour
from harness.probe.capture import Capture

Feed = Callable[[IO[bytes]], object]

_log = logs.logger(__name__)

_LOG_BYTES = 2 << 20  # kept from the start of a stream, and as much from its end
ANSWER_BYTES = 1 << 30
_DRAIN_SECONDS = 5  # A process that the child left behind may keep a pipe open.


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def log(self) -> str:
        """Return all the output, without colour codes and secrets."""
        return scrub(without_colour(self.stdout + self.stderr))

    @property
    def complaint(self) -> str:
        """Return the line that most likely says what went wrong."""
        lines = [line for line in self.stderr.splitlines() if "--help'" not in line]
        if said := last_lines("\n".join(lines)):
            return one_line(scrub(said))
        with contextlib.suppress(ValueError):
            return f"it died of {signal.Signals(-self.code).name}"
        return f"exit code {self.code}"


class Child:
    """A running process. With a `feed`, its input stays open, and closing that asks it to stop."""

    def __init__(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None,
        feed: Feed | None = None,
        stdin: IO[bytes] | None = None,
        last_words: bytes | None = None,
        stdout: Capture | None = None,
    ) -> None:
        self.name = Path(command[0]).name
        self.has_answered = False
        self._last_words = last_words
        self._output_done = threading.Event()
        self.feed_error: OSError | None = None
        log_command(command)
        janitor.start()
        try:
            # A separate process group lets Ctrl-C reach only us, so we choose the order of cleanup.
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if feed else stdin or subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                bufsize=0,
                start_new_session=True,
                pass_fds=locks.held(),
            )
        except OSError as error:
            raise HarnessError(f"can't start {command[0]}: {error.strerror}") from error
        self._cleanup_key = janitor.register_cleanup("await" if feed else "end", self.process.pid)
        self.stdout = stdout or Capture(ANSWER_BYTES if feed else _LOG_BYTES)
        self._stderr = Capture(_LOG_BYTES)
        self._readers = [
            _start_thread(self._read_answer),
            _start_thread(_read, self.process.stderr, self._stderr),
        ]
        if feed:
            _start_thread(self._write, feed)

    def _write(self, feed: Feed) -> None:
        assert self.process.stdin
        try:
            feed(cast(IO[bytes], _CompleteWriter(self.process.stdin)))
        except (BrokenPipeError, ValueError):
            pass  # The process has gone, and its exit says why.
        except OSError as error:
            self.feed_error = error

    def _read_answer(self) -> None:
        assert self.process.stdout
        for data in _pieces(self.process.stdout):
            self.stdout.add(data)
            if self._last_words and self.stdout.head.endswith(self._last_words):
                self.has_answered = True
                self._output_done.set()
        self._output_done.set()

    def ends_within(self, seconds: float) -> bool:
        """Return whether the process exits within this time.

        This waits on the end of the output first, which wakes at once, while `Popen.wait` polls.
        """
        is_closed = self._output_done.wait(seconds) and not self.has_answered
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds if is_closed else 0)
        return self.process.returncode is not None

    def finish(self, *, at_once: bool = False) -> Finished:
        """Stop the process if it still runs, and return its result.

        `at_once` sends a signal instead of closing the input, for a process that is not reading
        yet.
        """
        end(self.process, None if at_once else self.process.stdin)
        if self.process.stdin:
            self.process.stdin.close()
        janitor.cancel_cleanup(self._cleanup_key)
        for reader in self._readers:
            reader.join(_DRAIN_SECONDS)
        return Finished(self.process.returncode, self.stdout.text(), self._stderr.text())


def log_command(command: Sequence[str | Path]) -> None:
    """Log a command. An argument of several lines, such as a script, is cut to its first line."""
    if _log.isEnabledFor(logging.INFO):
        words = (re.sub(r"(?s)\n.*", " ...", str(word).lstrip("\n")) for word in command)
        _log.info("$ %s", shlex.join(words))


class _CompleteWriter:
    """Writes all of its data to an unbuffered pipe, repeating short writes.

    Ctrl-Z can cut a raw write short, and a buffered pipe can't be closed in the middle of a write.
    """

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe

    def write(self, data: bytes) -> int:
        written = 0
        while written < len(data):
            written += self._pipe.write(data[written:])
        return written


def _start_thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _read(pipe: IO[bytes], capture: Capture) -> None:
    for data in _pieces(pipe):
        capture.add(data)


def _pieces(pipe: IO[bytes]) -> Iterator[bytes]:
    with pipe:
        while data := pipe.read(1 << 16):
            yield data


def end(process: subprocess.Popen[bytes], stdin: IO[bytes] | None) -> None:
    """Stop a process by closing `stdin`, or else with SIGTERM. Kill it if it takes too long."""
    if stdin:
        stdin.close()
    else:
        _signal(process, signal.SIGTERM)
    try:
        process.wait(janitor.GRACE_SECONDS)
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
