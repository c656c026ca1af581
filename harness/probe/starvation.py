"""Measures the time that an attempt loses by waiting for a processor."""

import contextlib
import os
from typing import Dict, Tuple


class Starvation:
    """Adds up the time lost waiting for a CPU.

    Code that gets one whole CPU loses nothing, however many of its threads wait.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._before: Dict[str, Tuple[int, int]] = {}

    def sample(self, pids: "list[int]", elapsed: float) -> None:
        """Add the time that the processes lost in the `elapsed` seconds since the last sample."""
        now = _times_of(pids)
        ran, waited = 0.0, 0.0
        for thread, (has_run, has_waited) in now.items():
            had_run, had_waited = self._before.get(thread, (0, 0))
            ran += (has_run - had_run) / 1e9
            waited += (has_waited - had_waited) / 1e9
        self.seconds += max(min(waited, elapsed - ran), 0)
        self._before = now


def _times_of(pids: "list[int]") -> Dict[str, Tuple[int, int]]:
    """Return the nanoseconds that each thread has run, and has waited for a CPU."""
    found = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in os.listdir("/proc/{}/task".format(pid)):
                path = "/proc/{}/task/{}/schedstat".format(pid, thread)
                with contextlib.suppress(OSError, ValueError), open(path, "rb") as times:
                    ran, waited = map(int, times.read().split()[:2])
                    found[thread] = ran, waited
    return found
