"""From findings to a cause. A wrong cause is worse than none. No I/O."""

from dataclasses import dataclass

from harness.diagnosis import changes, signs
from harness.diagnosis.findings import Findings, Run
from harness.outcomes import Cause
from harness.text import counted

_STACKS_TO_BLAME_THE_CODE = 2
_USE_LESS = "Use a smaller batch or model, or more memory."


@dataclass(frozen=True)
class Conclusion:
    cause: Cause
    summary: str
    next_steps: tuple[str, ...] = ()


def conclude(findings: Findings) -> Conclusion:
    """The rules go from the most direct evidence to the least."""
    rules = (_not_again, _said_so, _a_full_gpu, _another_stack, _a_mistake, _every_stack, _the_gpu)
    return next(filter(None, (rule(findings) for rule in rules)), None) or _undecided(findings)


def is_plain(findings: Findings) -> bool:
    """Whether the error alone puts the cause outside the stack, so that one neighbour will do."""
    found = _said_so(findings) or _a_mistake(findings)
    return bool(found and found.cause != "stack")


def _not_again(findings: Findings) -> Conclusion | None:
    if findings.came_again or not any(run.passed for run in findings.again):
        return None
    if _said_so(findings) or _a_mistake(findings):
        return None
    return Conclusion(
        "undecided",
        f"It failed once in {findings.rate[1]} attempts, too seldom for a pass to prove anything.",
        ("Raise --repeat, or make the code run for longer.",),
    )


def _said_so(findings: Findings) -> Conclusion | None:
    reasons = [run.reason for run in (findings.start, *findings.gpu_failures)]
    if any(map(signs.OUT_OF_MEMORY.search, reasons)):
        return Conclusion("memory", "The error says that memory ran out.", _freeing(findings))
    if any(map(signs.NO_KERNEL.search, reasons)):
        return Conclusion("stack", "The stack has no code for this GPU.", _unless_fixed(findings))
    return None


def _a_full_gpu(findings: Findings) -> Conclusion | None:
    if findings.cpu_failure or _a_mistake(findings):
        return None
    if findings.on_demand and findings.on_demand.passed:
        return Conclusion(
            "memory",
            "It passes when the framework takes GPU memory only as it needs it.",
            (f"Set {_set_for(findings.on_demand, findings.start)}.",),
        )
    passing = findings.passing
    passes_as_full = passing and passing.run.nearly_full
    if findings.watched and findings.watched.nearly_full and not passes_as_full:
        return Conclusion("memory", "The GPU's memory was full when it failed.", _freeing(findings))
    return None


def _another_stack(findings: Findings) -> Conclusion | None:
    if passing := findings.passing:
        return Conclusion("stack", f"The same code passes with {changes.title(passing.changes)}.")
    return None


def _a_mistake(findings: Findings) -> Conclusion | None:
    cpu = findings.cpu_failure
    if cpu and (cpu.names_a_mistake or signs.SLIP.search(cpu.reason)):
        also = " on the CPU too," if findings.start.on_gpu else ""
        return _of_the_code(f"It fails{also} with an error that names a mistake in the code.", cpu)
    for run in reversed(findings.gpu_failures):
        if signs.failed_index_check(run.log):
            return _of_the_code("A GPU kernel was given an index out of range.", run)
        if run.names_a_mistake:
            return _of_the_code("The error names a mistake in the code.", run)
    return None


def _every_stack(findings: Findings) -> Conclusion | None:
    cpu = findings.cpu_failure
    if not cpu or not _is_an_exception(cpu) or signs.WANTS_OTHER_VERSIONS.search(cpu.reason):
        return None
    alike = [each for each in findings.neighbours if each.run.fails_like(cpu)]
    if len(alike) >= _STACKS_TO_BLAME_THE_CODE:
        others = counted(len(alike), "other stack")
        return _of_the_code(f"It fails with no GPU, and in the same way on {others}.", cpu)
    return None


def _the_gpu(findings: Findings) -> Conclusion | None:
    if not (findings.cpu and findings.cpu.passed):
        return None
    off = findings.without_cudnn
    if off and off.passed and off.adjusted and (findings.watched or findings.risks):
        advice = "Turn cuDNN off until a stack that passes is found; that is slower."
        summary = "It fails only with cuDNN, and passes on the CPU."
        return Conclusion("stack", summary, (advice, _more_stacks(findings)))
    # Where a stack that does fit this GPU fails too, the misfit is not what matters.
    if findings.risks and not any(each.run.failed for each in findings.neighbours):
        summary = "It passes on the CPU, and the stack was not made for this GPU."
        return Conclusion("stack", summary, (_more_stacks(findings),))
    return None


def _undecided(findings: Findings) -> Conclusion:
    cpu = findings.cpu_failure
    if cpu and signs.WANTS_OTHER_VERSIONS.search(cpu.reason):
        summary = "The code seems to be written for other versions, but no stack tried has them."
    elif cpu:
        summary = "It fails with no GPU, but too little tells the code from the stack."
    else:
        summary = "It fails on this GPU, and no experiment explains why."
    elsewhere = () if cpu else ("Run it on another GPU or driver.",)
    report = "`harness export` writes a folder for a bug report."
    return Conclusion("undecided", summary, (_more_stacks(findings), *elsewhere, report))


def _of_the_code(summary: str, run: Run) -> Conclusion:
    place = run.own_line[0]
    return Conclusion("code", summary, (f"Look at {place}: {run.reason}",) if place else ())


def _is_an_exception(run: Run) -> bool:
    return run.reason.partition(":")[0].isidentifier()


def _set_for(run: Run, start: Run) -> str:
    added = run.plan.cell.group("env").items() - start.plan.cell.group("env").items()
    return " ".join(f"{name}={value}" for name, value in sorted(added))


def _freeing(findings: Findings) -> tuple[str, ...]:
    memory = findings.watched and findings.watched.memory
    if memory and (memory.other_processes or memory.before_mib > memory.total_mib / 10):
        return ("End the other programs on this GPU; `nvidia-smi` lists them.", _USE_LESS)
    return (_USE_LESS,)


def _more_stacks(findings: Findings) -> str:
    if findings.search_was_cut:
        return "Try more stacks: raise --max-stacks, or add some to the matrix."
    if findings.no_neighbours:
        return "Add other stacks to the matrix, and use a --runtime that can build them."
    return "Add the stacks that you suspect to the matrix."


def _unless_fixed(findings: Findings) -> tuple[str, ...]:
    return () if findings.passing else (_more_stacks(findings),)
