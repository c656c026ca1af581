"""Gets a step's files ready for an installer, and keeps them from being evicted meanwhile."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from harness.cache.home import HomeStorage
from harness.cache.usage import Record, UsageIndex
from harness.core.context import Context
from harness.core.home import DOWNLOADS
from harness.core.model.stack import Stack
from harness.stacks import downloads
from harness.stacks.install_plan import Step

_AT_ONCE = 8


@contextlib.contextmanager
def from_the_store(context: Context, stack: Stack, step: Step) -> Iterator[Step]:
    """Yield the step, with the address in the store of downloads for each file that is there."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        conda = pool.map(partial(downloads.stored, context, stack), step.conda)
        wheels = pool.map(partial(downloads.stored, context, stack), step.wheels)
        local = replace(step, conda=tuple(conda), wheels=tuple(wheels))
    finally:
        pool.shutdown(cancel_futures=True)
    stored = sorted(_addresses(local) - _addresses(step))
    parts = {f"{DOWNLOADS}/{address.split('/')[-2]}": 0 for address in stored}
    with contextlib.ExitStack() as held:
        if parts:
            usage, title = UsageIndex(context), f"downloads for {step.title}"
            with usage.locked():
                held.enter_context(usage.use(Record("downloads", title, HomeStorage.id, parts)))
        yield local


def _addresses(step: Step) -> set[str]:
    return {each.url for each in step.conda} | {each.url for each in step.wheels if each.url}
