"""Judges an attempt that had no fault. It passes only if there is proof that the code worked."""

import math

from harness.core.model.attempt import Attempt
from harness.core.model.verdict import Judgement, Verdict
from harness.core.text import one_line
from harness.probe.frameworks import probe_of
from harness.verdicts import failure, metrics, output
from harness.verdicts.case import Case
from harness.verdicts.faults import Faults

_MOST_NOTES = 3


def judge_success(attempt: Attempt, found: Faults, case: Case) -> Judgement:
    scenario = case.scenario
    if problem := _unproven(attempt, case):
        return Judgement(Verdict.ERROR, problem)
    needs_text = scenario.success and scenario.success.text
    if needs_text and not (attempt.saw_success or attempt.stopped_by):
        return Judgement(Verdict.DIFFERENT, "it ended without printing the text of `success`")
    rules = {n: each.output for n, each in enumerate(scenario.failure) if each.output}
    for position, rule in rules.items():
        if attempt.stdout_cut:
            return Judgement(Verdict.ERROR, "the output is over 1 MiB, too long to compare")
        if (own := output.compared(attempt, scenario)) is None:
            reason = "`output` needs the text of `success` on standard output"
            return Judgement(Verdict.ERROR, reason)
        reference = case.references.get(position)
        if reference is not None and (differs := output.difference(reference, own, rule)):
            return Judgement(Verdict.REPRODUCED, differs)
    for name, value in metrics.read(attempt).items():
        if math.isnan(value):
            return Judgement(Verdict.DIFFERENT, f"it printed NaN for `{name}`")
    return Judgement(Verdict.PASSED, notes=_notes(attempt, found))


def _unproven(attempt: Attempt, case: Case) -> str | None:
    """Return why an attempt with no fault has not shown that the code works, or None if it has."""
    scripts = [each for each in attempt.scripts if each.program != "-c"]
    if scripts and not attempt.stopped_by and scripts[-1].state == "running":
        return (
            f"the command ended while {one_line(scripts[-1].program)} was still running; add `wait`"
        )
    if case.device == "gpu" and not attempt.gpus_used:
        return attempt.fell_back or _never_on_gpu(case)
    if case.device == "gpu" and len(attempt.gpus_used) < case.scenario.gpu_count:
        used = f"{len(attempt.gpus_used)} of the {case.scenario.gpu_count} GPUs"
        return f"the code was seen to use {used} that `gpu_count` asks for"
    return attempt.unread


def _notes(attempt: Attempt, found: Faults) -> tuple[str, ...]:
    notes = [
        f"the code went on after this, which is not counted: {failure.describe(each, attempt)}"
        for each in found.tolerated[:_MOST_NOTES]
    ]
    notes += (
        f"{one_line(each.program)} ended without a report, as when a signal stops it"
        for each in attempt.scripts
        if each.state == "unreported"
    )
    return tuple(notes)


def _never_on_gpu(case: Case) -> str:
    framework = case.description.framework
    silently = f" ({framework} falls back to the CPU where it can't, and says why in the log)"
    return (
        "the code ended without being seen to use the GPU"
        + (silently if framework and hasattr(probe_of(framework), "FALLS_BACK_SILENTLY") else "")
        + "; put its work on HARNESS_DEVICE, or set `device: cpu`"
    )
