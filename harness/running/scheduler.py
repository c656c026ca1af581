"""Runs cells, and saves each as it ends."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from harness.context import Context
from harness.errors import HarnessError
from harness.model import Cell, CellResult, Host, Results
from harness.running import planning
from harness.running.cell import CellRunner, Options, needs_host, write_error_log
from harness.running.planning import Planned, Refused
from harness.runtimes.base import Runtime
from harness.store.folder import RunFolder
from harness.text import axes_text, counted, size


class _Ledger:
    """The results so far, in the order of the matrix."""

    def __init__(self, folder: RunFolder, planned: Results) -> None:
        self._folder = folder
        self._planned = planned
        self.ended: dict[str, CellResult] = {}

    def results(self) -> Results:
        ids = [cell.id for cell in self._planned.cells]
        ended = dict(self.ended)  # Workers add to it.
        return replace(
            self._planned,
            cells=tuple(ended[id] for id in ids if id in ended),
            pending=tuple(id for id in ids if id not in ended),
        )

    def save(self) -> None:
        self._folder.save(self.results())


def run_cells(
    context: Context,
    runtime: Runtime | HarnessError,
    cells: Sequence[Cell],
    folder: RunFolder,
    options: Options,
) -> Results:
    """Without a runtime, every cell is an `error` that says why."""
    if isinstance(runtime, HarnessError):
        host = None
        plans: Sequence[Planned | Refused] = [Refused(cell, runtime) for cell in cells]
    else:
        host = _survey(context, runtime) if any(map(needs_host, cells)) else None
        plans = planning.plan_cells(context, runtime.stack_for, cells)
    planned = replace(
        planning.as_plan(plans),
        kind="run",
        runtime=None if isinstance(runtime, HarnessError) else runtime.name,
        host=host if isinstance(host, Host) else None,
    )
    ledger = _Ledger(folder, planned)
    for plan in plans:
        if isinstance(plan, Refused):
            error = plan.error
            log = (
                write_error_log(folder, plan.cell, error)
                if isinstance(error, HarnessError)
                else None
            )
            ledger.ended[plan.cell.id] = plan.result(log=log)
    ledger.save()
    if not isinstance(runtime, HarnessError):
        _announce(context, runtime, plans, planned)
        runner = CellRunner(context, runtime, folder, host, options)
        _run_planned(context, runner, _by_stack(plans), ledger, folder, options.jobs)
    return ledger.results()


def _run_planned(
    context: Context,
    runner: CellRunner,
    plans: list[Planned],
    ledger: _Ledger,
    folder: RunFolder,
    jobs: int,
) -> None:
    def run(plan: Planned) -> CellResult:
        # Recorded here, so that a cell that ends during an interruption is kept too.
        result = ledger.ended[plan.cell.id] = runner.run(plan)
        return result

    try:
        with context.in_parallel(run, plans, jobs) as done:
            for number, result in enumerate(done, 1):
                kept = bool(result.fingerprint and folder.earlier(result.fingerprint))
                if result.log and not kept:
                    ledger.save()
                control = f", CPU control {result.control}" if result.control else ""
                context.progress.say(
                    f"[{number}/{len(plans)}] {axes_text(result.axes)}: {result.verdict}{control}"
                    + (" (kept from before)" if kept else "")
                )
    except KeyboardInterrupt:
        pass  # The results say which cells are pending, and the context that it was stopped.
    finally:
        ledger.save()


def _by_stack(plans: Sequence[Planned | Refused]) -> list[Planned]:
    """A stack's cells run together, so that answers come before the next build."""
    groups: dict[str, list[Planned]] = {}
    for plan in plans:
        if isinstance(plan, Planned):
            groups.setdefault(plan.stack.id, []).append(plan)
    return [plan for group in groups.values() for plan in group]


def _survey(context: Context, runtime: Runtime) -> Host | HarnessError:
    try:
        host = runtime.survey()
    except HarnessError as error:
        return error
    if host.gpus:
        context.progress.say(host.label)
    else:
        context.progress.say(textwrap.fill(f"{host.label} {host.advice}", 80))
    return host


def _announce(
    context: Context, runtime: Runtime, plans: Sequence[Planned | Refused], planned: Results
) -> None:
    for scenario in dict.fromkeys(plan.cell.scenario for plan in plans):
        if loose := runtime.cannot_enforce(scenario):
            context.progress.say_once(
                f"The {runtime.name} runtime can't enforce {', '.join(loose)}."
            )
    if planned.download_bytes:
        context.progress.say(
            f"{counted(len(planned.locks), 'stack')}, from {size(planned.download_bytes)} of "
            "files; those already built are reused"
        )
