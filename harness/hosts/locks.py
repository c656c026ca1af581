"""One attempt has a GPU at a time, among threads, runs and users of this machine."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from harness.context import Context
from harness.errors import HarnessError
from harness.model import Gpu
from harness.processes import POLL_SECONDS

# Not under HARNESS_HOME or TMPDIR, which differ between runs that share a GPU.
_FOLDER = Path("/tmp/cuda-harness-gpus")
_QUIET_SECONDS = 5


@contextlib.contextmanager
def reserved(context: Context, choices: Sequence[tuple[Gpu, ...]]) -> Iterator[tuple[Gpu, ...]]:
    """Waits until all the GPUs of one of the choices are free, and holds them."""
    started = time.monotonic()
    while True:
        for gpus in choices:
            with contextlib.ExitStack() as held:
                # In one order, so that two runs don't keep taking half each.
                if all(_take(held, uuid) for uuid in sorted(gpu.uuid for gpu in gpus)):
                    yield gpus
                    return
        if time.monotonic() - started > _QUIET_SECONDS:
            context.progress.say_once("Waiting for a GPU that another attempt is using")
        context.processes.stop.wait(POLL_SECONDS)
        context.processes.check()


def _take(held: contextlib.ExitStack, uuid: str) -> bool:
    try:
        with contextlib.suppress(FileExistsError):
            _FOLDER.mkdir()
            _FOLDER.chmod(0o777)
        lock: BaseFileLock = FileLock(_FOLDER / f"{uuid}.lock", mode=0o666)
        lock.acquire(blocking=False)
    except Timeout:
        return False
    except OSError as error:
        raise HarnessError(f"the GPU can't be locked in {_FOLDER}: {error.strerror}") from error
    held.callback(lock.release)
    return True
