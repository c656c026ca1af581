"""Puts a time limit on a check."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from harness.core.context import Context
from harness.core.errors import HarnessError, Stopped


class TimedOut(HarnessError):
    pass


@contextmanager
def within(branch: Context, seconds: float | None) -> Iterator[None]:
    """Limit the block to `seconds`, or not at all if that is None.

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
