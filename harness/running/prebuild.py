"""Builds the stacks of cells without running the cells."""

from collections.abc import Sequence

from harness.core.errors import HarnessError
from harness.core.model.stack import Stack
from harness.core.text import last_lines
from harness.running import planning
from harness.running.executor import Executor
from harness.running.planning import Planned, Refused
from harness.running.worker import Worker

_LOG_LINES = 30


def build(
    workers: Sequence[Worker], plans: Sequence[Planned | Refused], *, for_gpus: bool
) -> list[Planned | Refused]:
    """Build the plans' stacks on each host. Return the plans, with `Refused` where a build failed.

    Any other failure of a host is raised, once the remaining hosts have had their turn.
    """
    failed_stacks: dict[str, HarnessError] = {}
    problems = []
    for worker in workers:
        name = worker.executor.host.name
        try:
            with worker.busy():
                found = _build_with(worker.executor, planning.stacks_of(plans), for_gpus)
            failed_stacks |= {id: _on_host(name, error) for id, error in found.items()}
        except HarnessError as error:
            problems.append(_on_host(name, error))
    if problems:
        raise HarnessError("; ".join(map(str, problems)), problems[0].log)
    return [
        Refused(plan.cell, failed_stacks[plan.stack.id])
        if isinstance(plan, Planned) and plan.stack.id in failed_stacks
        else plan
        for plan in plans
    ]


def _build_with(
    executor: Executor, stacks: Sequence[Stack], for_gpus: bool
) -> dict[str, HarnessError]:
    """Return the error of each stack that could not be built, by the stack's id."""
    context = executor.context
    failures: dict[str, HarnessError] = {}

    def build_all(_: None) -> None:
        executor.room.check_disk_space(stacks)
        for stack in stacks:
            try:
                with executor.room.using([stack]):
                    executor.runtime.install(stack)
            except HarnessError as error:
                failures[stack.id] = error
                context.progress.say(last_lines(error.log, _LOG_LINES))
        if for_gpus and executor.host.surveys_in_a_stack:
            executor.bare_python()

    # Build in a thread, so that an interruption is cleaned up in the same way as in a run.
    with context.in_parallel(build_all, [None], 1) as done:
        next(done)
    if context.settings.push and (problem := executor.runtime.push_problem()):
        raise HarnessError(f"not every stack was pushed: {problem}")
    return failures


def _on_host(name: str | None, error: HarnessError) -> HarnessError:
    return HarnessError(f"on {name}: {error}", error.log) if name else error
