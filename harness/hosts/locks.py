"""Locks GPUs, so that one attempt uses a GPU at a time, across threads, runs and users."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.core.context import Context
from harness.core.errors import HarnessError
from harness.core.model.host import Gpu
from harness.core.processes import POLL_SECONDS, locks

# Not under HARNESS_HOME or TMPDIR, which differ between runs that share a GPU.
_FOLDER = Path("/tmp/cuda-harness-gpus")
_QUIET_SECONDS = 5


@contextlib.contextmanager
def reserved(context: Context, choices: Sequence[tuple[Gpu, ...]]) -> Iterator[tuple[Gpu, ...]]:
    """Wait until one of the sets of GPUs in `choices` is all free, then lock and yield that set."""
    names = [[gpu.uuid for gpu in gpus] for gpus in choices]
    with _held(context, names, "a GPU that another attempt is using") as chosen:
        yield choices[chosen]


def measuring(context: Context) -> contextlib.AbstractContextManager[int]:
    """Return the lock that lets one cell be measured at a time. Take it before any GPU lock."""
    return _held(context, [["measuring"]], "another run to end its measurement")


@contextlib.contextmanager
def _held(context: Context, choices: Sequence[Sequence[str]], what: str) -> Iterator[int]:
    started = time.monotonic()
    while True:
        for number, names in enumerate(choices):
            with contextlib.ExitStack() as held:
                # Lock in sorted order, so that two runs don't keep taking half each.
                if all(_take(held, name) for name in sorted(names)):
                    yield number
                    return
        if time.monotonic() - started > _QUIET_SECONDS:
            context.progress.say_once(f"Waiting for {what}")
        context.processes.stop.wait(POLL_SECONDS)
        context.processes.check()


def _take(held: contextlib.ExitStack, name: str) -> bool:
    try:
        with contextlib.suppress(FileExistsError):
            _FOLDER.mkdir()
            _FOLDER.chmod(0o777)
        return locks.take(held, _FOLDER / f"{name}.lock", mode=0o666)
    except OSError as error:
        raise HarnessError(f"no lock can be taken in {_FOLDER}: {error.strerror}") from error
