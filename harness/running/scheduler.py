"""Runs cells, and saves each as it ends."""

import itertools
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from harness.context import Context, Once
from harness.errors import HarnessError
from harness.model import Cell, CellResult, Host, Results, Scenario
from harness.running import planning
from harness.running.cell import CellRunner, Options, needs_host, write_error_log
from harness.running.planning import Planned, Refused
from harness.runtimes.base import Runtime
from harness.store.folder import RunFolder
from harness.text import axes_text, counted, size


class Scheduler:
    """One run. Its cells may come all at once, or a few at a time from a search.

    Without a runtime, every cell is an `error` that says why.
    """

    def __init__(
        self,
        context: Context,
        runtime: Runtime | HarnessError,
        folder: RunFolder,
        options: Options,
        *,
        cells: Sequence[Cell],
    ) -> None:
        """`cells` tell whether the machine's GPUs matter."""
        self.context = context
        self.folder = folder
        self._runtime = runtime
        self._options = options
        asks = isinstance(runtime, Runtime) and any(map(needs_host, cells))
        self._host = _survey(context, self.runtime) if asks else None
        self._runner: Once[None, CellRunner] = Once()
        self._plans: dict[str, Planned | Refused] = {}  # of the cells taken on, in order
        self._ended: dict[str, CellResult] = {}
        self._planned = self._as_run()

    @property
    def runtime(self) -> Runtime:
        if isinstance(self._runtime, HarnessError):
            raise self._runtime
        return self._runtime

    @property
    def runner(self) -> CellRunner:
        return self._runner.get(
            None,
            lambda: CellRunner(self.context, self.runtime, self.folder, self._host, self._options),
        )

    def plan(self, cells: Sequence[Cell]) -> list[Planned | Refused]:
        if isinstance(self._runtime, HarnessError):
            return [Refused(cell, self._runtime) for cell in cells]
        return planning.plan_cells(self.context, self._runtime.stack_for, cells)

    def run_all(self, cells: Sequence[Cell]) -> Results:
        """After an interruption some cells are `pending`."""
        plans = self.plan(cells)
        self._take_on(plans)
        if self._planned.download_bytes:
            self.context.progress.say(
                f"{counted(len(self._planned.locks), 'stack')}, from "
                f"{size(self._planned.download_bytes)} of files; those already built are reused"
            )
        ordered = _by_stack(plans)
        # Measured cells come last, when no other cell and no build can disturb them.
        together = [plan for plan in ordered if not plan.cell.scenario.is_measured]
        alone = [plan for plan in ordered if plan.cell.scenario.is_measured]
        numbers = itertools.count(1)
        try:
            for batch, workers in ((together, self._options.jobs), (alone, 1)):
                with self.context.in_parallel(self._run, batch, workers) as done:
                    for result, number in zip(done, numbers, strict=False):
                        self._tell(f"[{number}/{len(ordered)}] {axes_text(result.axes)}", result)
        except KeyboardInterrupt:
            pass  # The results say which cells are pending, and the context that it was stopped.
        finally:
            self._save()
        return self.results()

    def run_one(self, plan: Planned | Refused, title: str) -> CellResult:
        self._take_on([plan])
        try:
            if plan.cell.id not in self._ended and isinstance(plan, Planned):
                # In a worker as in `run_all`, so that an interruption is cleaned up the same way.
                with self.context.in_parallel(self._run, [plan], 1) as done:
                    next(done)
        finally:
            self._save()
        self._tell(title, self._ended[plan.cell.id])
        return self._ended[plan.cell.id]

    def results(self) -> Results:
        ended = dict(self._ended)  # Workers add to it.
        return replace(
            self._planned,
            cells=tuple(ended[id] for id in self._plans if id in ended),
            pending=tuple(id for id in self._plans if id not in ended),
        )

    def _take_on(self, plans: Sequence[Planned | Refused]) -> None:
        for plan in plans:
            self._plans[plan.cell.id] = plan
            if isinstance(plan, Refused):
                log = None
                if isinstance(plan.error, HarnessError):
                    log = write_error_log(self.folder, plan.cell, plan.error)
                self._ended[plan.cell.id] = plan.result(log=log)
        self._planned = self._as_run()
        self._save()
        self.say_what_is_not_enforced([plan.cell.scenario for plan in plans])

    def say_what_is_not_enforced(self, scenarios: Sequence[Scenario]) -> None:
        if isinstance(self._runtime, Runtime):
            for scenario in dict.fromkeys(scenarios):
                if loose := self._runtime.cannot_enforce(scenario):
                    self.context.progress.say_once(
                        f"The {self._runtime.name} runtime can't enforce {', '.join(loose)}."
                    )

    def _as_run(self) -> Results:
        return replace(
            planning.as_plan(list(self._plans.values())),
            kind="run",
            runtime=self._runtime.name if isinstance(self._runtime, Runtime) else None,
            host=self._host if isinstance(self._host, Host) else None,
        )

    def _run(self, plan: Planned) -> CellResult:
        # Recorded here, so that a cell that ends during an interruption is kept too.
        result = self._ended[plan.cell.id] = self.runner.run(plan)
        return result

    def _tell(self, title: str, result: CellResult) -> None:
        kept = bool(result.fingerprint and self.folder.earlier(result.fingerprint))
        if result.log and not kept:
            self._save()
        control = f", CPU control {result.control}" if result.control else ""
        self.context.progress.say(
            f"{title}: {result.verdict}{control}" + (" (kept from before)" if kept else "")
        )

    def _save(self) -> None:
        self.folder.save(self.results())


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
