"""Holds what the doctor is asked to check, and limits the time that a check may take."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness.core.context import Context
from harness.core.errors import HarnessError, Stopped
from harness.running.choose import Machines


@dataclass(frozen=True)
class Question:
    machines: Machines
    python: str = sys.executable
    download: bool = False
    seconds: float = 15  # how long an engine may take to answer a query


class TimedOut(HarnessError):
    pass


@contextmanager
def within(branch: Context, seconds: float | None) -> Iterator[None]:
    """Limit the time that the block may take to `seconds`, or set no limit if that is None.

    When the time is up, stop the processes of `branch` permanently and raise `TimedOut`.
    """
    timer = threading.Timer(seconds or threading.TIMEOUT_MAX, branch.processes.cut_off)
    timer.daemon = True
    timer.start()
    try:
        yield
    except Stopped:
        if not branch.processes.is_cut_off:
            raise
        raise TimedOut(f"no answer within {seconds:g} s") from None
    finally:
        timer.cancel()
