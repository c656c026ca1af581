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
from harness.core.model.stack import CondaPackage, Package, Stack
from harness.stacks import downloads
from harness.stacks.install_plan import Step

_AT_ONCE = 8


@contextlib.contextmanager
def from_the_store(context: Context, stack: Stack, step: Step) -> Iterator[Step]:
    """Yield an install step, changed to take its files from the store of downloads where it can.

    Those files are kept from being evicted during the block.
    """
    usage = UsageIndex(context)
    packages: list[CondaPackage | Package] = [*step.conda, *step.wheels]

    def hold_those_there() -> None:
        with usage.locked():
            paths = filter(None, (downloads.find(context, each) for each in packages))
            if parts := {f"{DOWNLOADS}/{path.parent.name}": 0 for path in paths}:
                record = Record("downloads", f"downloads for {step.title}", HomeStorage.id, parts)
                held.enter_context(usage.use(record))

    with contextlib.ExitStack() as held:
        hold_those_there()  # A new file has no record yet, and such files stay during any run.
        pool = ThreadPoolExecutor(_AT_ONCE)
        held.callback(pool.shutdown, cancel_futures=True)
        conda = pool.map(partial(downloads.stored, context, stack), step.conda)
        wheels = pool.map(partial(downloads.stored, context, stack), step.wheels)
        local = replace(step, conda=tuple(conda), wheels=tuple(wheels))
        hold_those_there()
        yield local
