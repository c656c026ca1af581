"""Builds the next stacks in the background while cells run."""

import contextlib
import itertools
import threading
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from harness.core.context import Context
from harness.core.errors import HarnessError, Impossible, Stopped, Unavailable
from harness.core.processes import POLL_SECONDS
from harness.running.executor import Executor
from harness.running.planning import Planned

Build = tuple[Planned, Executor]  # a cell, and the executor that will need its stack


def check_disk_space(builds: Sequence[Build]) -> None:
    for executor, plans in _by_executor(builds).items():
        executor.room.check_disk_space([plan.stack for plan in plans])


@contextlib.contextmanager
def building(context: Context, builds: Sequence[Build], ended: Container[str]) -> Iterator[None]:
    """Build the coming cells' stacks during the block, with one thread for each executor.

    `builds` pairs each planned cell with its executor, in the order in which the cells will run.
    The caller adds each cell's id to `ended` when the cell ends.
    """
    is_over = threading.Event()
    queues = _by_executor(builds) if _is_allowed(context, builds) else {}
    with ThreadPoolExecutor(len(queues) or 1) as threads:
        work = [threads.submit(_prefetch, *queue, ended, is_over) for queue in queues.items()]
        try:
            yield
        except BaseException:
            context.processes.stop.set()
            raise
        finally:
            is_over.set()
    for each in work:
        each.result()


def _is_allowed(context: Context, builds: Sequence[Build]) -> bool:
    """Return whether stacks may be built in the background.

    They may not if the failure sought is a hang, since a build could slow a cell until it seems to
    hang. Nor may they under a cache limit, since a build could evict a stack that is still needed.
    """
    seeks_a_hang = any(each.hang for plan, _ in builds for each in plan.cell.scenario.failure)
    settings = context.settings
    return settings.build_ahead and settings.cache_limit is None and not seeks_a_hang


def _by_executor(builds: Sequence[Build]) -> dict[Executor, list[Planned]]:
    plans: dict[Executor, list[Planned]] = {}
    for plan, executor in builds:
        plans.setdefault(executor, []).append(plan)
    return plans


def _prefetch(
    executor: Executor, plans: Sequence[Planned], ended: Container[str], is_over: threading.Event
) -> None:
    """Build stacks, staying one framework release ahead of the running cells.

    The next release is built first, since the other stacks of the current release would only wait
    for the large layers that its first cell is building.
    """
    last_cells = {plan.stack.id: plan for plan in plans}.values()
    releases = [list(its) for _, its in itertools.groupby(last_cells, lambda p: p.stack.axes)]
    for current, following in itertools.pairwise([*releases, []]):
        for plan in (*following[:1], *current[1:]):
            if not is_over.is_set() and plan.cell.id not in ended:
                _build(executor, plan)
        while current[-1].cell.id not in ended and not is_over.wait(POLL_SECONDS):
            pass


def _build(executor: Executor, plan: Planned) -> None:
    # Errors are ignored here, because the cell will hit the same error and report it.
    failures = (HarnessError, Impossible, Unavailable, Stopped, OSError)
    with contextlib.suppress(*failures), executor.room.using([plan.stack]):
        executor.build(plan.stack, plan.request.framework)
