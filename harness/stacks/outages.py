"""Sets network timeouts and retries, and tracks when a cached answer replaces a failed request.

The limits come from uv's variables, so that one setting covers uv, rattler and our own requests.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from harness.core.context import Context
from harness.core.errors import HarnessError, Impossible

T = TypeVar("T")

_RETRIES, _SILENT_SECONDS = 3, 60
_BRIEF_SECONDS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.3, 60
_relied_on: ContextVar[list[HarnessError] | None] = ContextVar("relied_on", default=None)


class Unreachable(HarnessError):
    """A server gave no answer at all, so other requests to it would fail too."""


class NoSuchRelease(HarnessError):
    """A project's requirements ask for a release that the index doesn't list."""


def status_of(error: BaseException | None) -> int | None:
    """Return the HTTP status of the response that an error carries, or None."""
    return getattr(getattr(error, "response", None), "status_code", None)


def is_an_outage(error: HarnessError) -> bool:
    """Return whether an error permits falling back on a cached answer.

    HTTP 401 and 403 don't: the server is up, and an expired token must not freeze a stack.
    """
    return status_of(error.__cause__) not in (401, 403)


def silent_seconds(*, briefly: bool = False) -> int:
    """Return how many seconds to wait for data. Pass `briefly` if a cached answer exists."""
    usual = _BRIEF_SECONDS if briefly else _SILENT_SECONDS
    return _setting("UV_HTTP_TIMEOUT", usual) or usual


def retried(
    context: Context, work: Callable[[], T], least_pause: Callable[[Exception, int], int | None]
) -> T:
    """Call `work` until it succeeds or the retries are spent, with a longer pause each time.

    `least_pause` takes an error and the number of earlier retries. It returns the fewest seconds to
    wait, or None if the error is final. Stopping the run ends a pause at once.
    """
    for tried in range(_setting("UV_HTTP_RETRIES", _RETRIES)):
        try:
            return work()
        except (OSError, Unreachable) as error:
            if (seconds := least_pause(error, tried)) is None:
                raise
        context.processes.stop.wait(min(max(_FIRST_PAUSE * 2**tried, seconds), _LONGEST_PAUSE))
        context.processes.check()
    return work()


def _setting(name: str, default: int) -> int:
    written = os.environ.get(name, "")
    return int(written) if written.isdecimal() else default


def note(outage: HarnessError) -> None:
    """Record that a cached answer was used because of this outage."""
    if (outages := _relied_on.get()) is not None:
        outages.append(outage)


@contextlib.contextmanager
def collected() -> Iterator[list[HarnessError]]:
    """Yield a list that collects each outage for which the block uses a cached answer."""
    outages: list[HarnessError] = []
    outer = _relied_on.set(outages)
    try:
        yield outages
    finally:
        _relied_on.reset(outer)


@contextlib.contextmanager
def distrusting_stale_answers() -> Iterator[None]:
    """Turn `Impossible` and `NoSuchRelease` into a plain error if the block used a cached answer.

    An answer cached before an outage may lack a release, so it can't prove that none exists.
    """
    with collected() as outages:
        try:
            yield
        except (Impossible, NoSuchRelease) as refusal:
            if not outages:
                raise
            reason = f"{outages[0]}, and by its earlier answer {refusal}"
            raise HarnessError(reason, outages[0].log) from refusal
