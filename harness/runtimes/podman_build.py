"""Wraps `podman build` in a process that stops the build cleanly when its input closes.

A signal or a broken pipe kills Podman's client, but leaves the step running and its containers
behind: https://github.com/podman-container-tools/podman/issues/14523. If the step is killed
instead, the build fails and Podman cleans up.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from harness.core.processes.janitor_script import GRACE_SECONDS
from harness.probe import processes

_START = f"import sys; sys.path[0] = sys.argv.pop(1); from {__name__} import main; main()"


def around(command: Sequence[str | Path]) -> list[str | Path]:
    """Return a command that runs `command` under this wrapper, with all output on stderr.

    Run it with a `feed`, which keeps its input open: the build stops when the input closes.
    """
    return [sys.executable, "-c", _START, Path(__file__).parents[2], *command]


def main() -> None:
    build = subprocess.Popen(
        sys.argv[1:],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
    )
    relay = threading.Thread(target=_relay, args=[build.stdout], daemon=True)
    relay.start()
    while build.poll() is None and not select.select([0], [], [], 0.05)[0]:
        pass
    deadline = time.monotonic() + GRACE_SECONDS - 1
    while build.poll() is None and time.monotonic() < deadline:
        processes.signal_each(list(filter(_is_contained, processes.descendants())), signal.SIGKILL)
        time.sleep(0.05)
    build.terminate()
    code = build.wait()
    relay.join(GRACE_SECONDS)
    os._exit(code if code >= 0 else 128 - code)


def _relay(pipe: IO[bytes]) -> None:
    while data := pipe.read(1 << 16):
        with contextlib.suppress(BrokenPipeError):
            os.write(2, data)


def _is_contained(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/pid") != os.readlink("/proc/self/ns/pid")
    return False
