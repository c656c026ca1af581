"""One planned cell to its result."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from harness.context import Context, Once
from harness.errors import HarnessError, Impossible, Unavailable
from harness.hosts import placement
from harness.model import Cell, CellResult, Device, Gpu, Host, OutputRule, Scenario, Verdict
from harness.running import evidence, fingerprint
from harness.running.attempts import Attempts, Trial
from harness.running.planning import Planned, Refused, plan_cell
from harness.runtimes.base import Runtime
from harness.store.folder import RunFolder
from harness.text import axes_text, one_line
from harness.verdicts import output
from harness.verdicts.judge import combine


@dataclass(frozen=True)
class Options:
    jobs: int = 1
    control: bool = True


def needs_host(cell: Cell) -> bool:
    return cell.scenario.device == "gpu" or "driver" in cell.axes or "gpu" in cell.axes


class CellRunner:
    def __init__(
        self,
        context: Context,
        runtime: Runtime,
        folder: RunFolder,
        host: Host | HarnessError | None,
        options: Options,
    ) -> None:
        self._context = context
        self._runtime = runtime
        self._folder = folder
        self._host = host
        self._options = options
        self._attempts = Attempts(context, runtime, options.jobs)
        self._scenarios: Once[Scenario, str] = Once()
        self._references: Once[tuple[str, Device, float | None, float], str] = Once()

    def run(self, plan: Planned) -> CellResult:
        self._context.processes.check()
        try:
            return self._run(plan)
        except Unavailable as error:
            return plan.result(Verdict.UNTESTED, reason=str(error))
        except Impossible as error:
            return plan.result(Verdict.IMPOSSIBLE, reason=str(error))
        except HarnessError as error:
            return self._error(plan, error)

    def trial(self, plan: Planned) -> Trial:
        """The cell, built, on its device or else on the CPU. Raises why it can't be had."""
        return self._attempts.prepare(plan, *self._where(plan))

    def attach(self, trial: Trial, command: tuple[str, ...]) -> int:
        return self._attempts.attach(trial, command)

    def _where(self, plan: Planned) -> tuple[Device, Host | None, tuple[Gpu, ...]]:
        host, device = self._host_for(plan.cell), plan.cell.scenario.device
        if host and not host.gpus and device == "gpu" and self._options.control:
            return "cpu", host, ()
        return device, host, self._place(plan, device)

    def _error(self, plan: Planned, error: HarnessError) -> CellResult:
        log = write_error_log(self._folder, plan.cell, error)
        return plan.result(Verdict.ERROR, reason=one_line(str(error), 900), log=log)

    def _run(self, plan: Planned) -> CellResult:
        scenario = plan.cell.scenario
        device, host, gpus = self._where(plan)
        is_control = device != scenario.device
        references = self._reference_plans(plan.cell)
        key = fingerprint.of_cell(
            [plan, *(reference for reference, _ in references.values())],
            self._scenarios.get(scenario, partial(fingerprint.of_scenario, scenario)),
            self._runtime.recipe(plan.stack),
            host.driver if host else None,
            gpus,
        )
        if earlier := self._folder.earlier(key):
            return replace(earlier, expected=plan.result(None).expected)

        trial = self._attempts.prepare(plan, device, host, gpus)
        try:
            outputs = {n: self._reference_output(*each, device) for n, each in references.items()}
            result = self._measure(trial, 1 if is_control else scenario.repeat, outputs)
        except HarnessError as error:
            if not is_control:
                raise
            result = self._error(plan, error)
        return replace(_as_control(result) if is_control else result, fingerprint=key)

    def _host_for(self, cell: Cell) -> Host | None:
        if not needs_host(cell):
            return None
        if isinstance(self._host, HarnessError):
            raise self._host
        return self._host

    def _place(self, plan: Planned, device: Device) -> tuple[Gpu, ...]:
        host = self._host_for(plan.cell)
        if host is None or device != plan.cell.scenario.device:
            return ()
        return placement.place(host, plan.cell.axes, plan.stack.cuda if device == "gpu" else None)

    def _measure(self, trial: Trial, count: int, references: Mapping[int, str]) -> CellResult:
        cell = trial.plan.cell
        log = self._folder.new_log(cell.id)
        self._folder.append(log, evidence.log_heading(trial))
        seconds, judgements, observed = [], [], None
        with self._context.progress.doing(f"Running {axes_text(cell.axes)}", announce=False):
            for attempt, judgement in self._attempts.run(trial, count, references):
                judgements.append(judgement)
                self._folder.append(log, evidence.log_entry(len(judgements), attempt, judgement))
                if judgement is combine(judgements):
                    observed = evidence.observed(trial, attempt)
                if judgement.verdict.is_answer:
                    seconds.append(attempt.seconds)
                if cell.scenario.stops_at_a_failure and judgement.verdict is not Verdict.PASSED:
                    break
        decisive = combine(judgements)
        risks = (note for gpu in trial.gpus for note in placement.risks(trial.plan.stack, gpu))
        notes = list(dict.fromkeys(risks))
        if trial.is_control and observed and "adjusted" in observed:
            notes.append(
                "the code hard-codes the GPU, so the CPU control redirected "
                f"{', '.join(observed['adjusted'])} to the CPU"
            )
        return trial.plan.result(
            decisive.verdict,
            reason=decisive.reason,
            attempts=len(judgements),
            hits=sum(each.verdict is Verdict.REPRODUCED for each in judgements),
            metrics={"seconds": round(statistics.median(seconds), 3)} if seconds else {},
            log=log,
            observed=observed,
            notes=tuple(notes),
        )

    def _reference_plans(self, cell: Cell) -> dict[int, tuple[Planned, OutputRule]]:
        """A reference is this cell with the axes of `differs_from`; the matrix need not hold it."""
        plans = {}
        for position, signature in enumerate(cell.scenario.failure):
            if rule := signature.output:
                reference = Cell(cell.scenario, {**cell.axes, **rule.differs_from})
                plan = plan_cell(self._context, self._runtime.stack_for, reference)
                if isinstance(plan, Refused):
                    raise _no_reference(reference, plan.error)
                plans[position] = (plan, rule)
        return plans

    def _reference_output(self, plan: Planned, rule: OutputRule, device: Device) -> str:
        def run_twice() -> str:
            host = self._host_for(plan.cell)
            trial = self._attempts.prepare(plan, device, host, self._place(plan, device))
            printed = []
            for attempt, judgement in self._attempts.run(trial, 2, {}):
                if judgement.verdict is not Verdict.PASSED:
                    raise HarnessError(f"it did not pass: {judgement.reason}", attempt.output)
                printed.append(attempt.stdout)
            if found := output.difference(printed[0], printed[1], rule):
                raise HarnessError(
                    f"it differs from itself (its second run {found}); set a seed, or raise `rtol`",
                    "\n--- second run\n".join(printed),
                )
            return printed[0]

        try:
            return self._references.get((plan.cell.id, device, rule.rtol, rule.atol), run_twice)
        except (Impossible, Unavailable, HarnessError) as error:
            raise _no_reference(plan.cell, error) from error


def _no_reference(cell: Cell, error: Exception) -> Exception:
    reason = f"the reference ({axes_text(cell.axes)}) can't be used: {error}"
    if isinstance(error, Unavailable):
        return Unavailable(reason)
    return HarnessError(reason, getattr(error, "log", ""))


def _as_control(result: CellResult) -> CellResult:
    """What happened on the CPU is never a GPU cell's own verdict."""
    return replace(
        result,
        verdict=Verdict.UNTESTED,
        reason=placement.NO_GPU,
        control=result.verdict,
        control_reason=result.reason,
        attempts=0,
        hits=0,
        metrics={},
    )


def write_error_log(folder: RunFolder, cell: Cell, error: HarnessError) -> str:
    log = folder.new_log(cell.id)
    folder.append(log, f"{axes_text(cell.axes)}\n{error}\n\n{error.log}")
    return log
