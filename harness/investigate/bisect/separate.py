"""Finds whether a framework release, or the CUDA or cuDNN that came with it, is the cause."""

from collections.abc import Iterator

from harness.core import versions
from harness.core.model.axes import FRAMEWORKS, Axes
from harness.investigate.bisect.oracle import CellOracle
from harness.investigate.search.examiner import Examiner
from harness.investigate.search.isolate import Values, isolate
from harness.investigate.search.line import Culprit
from harness.running.planning import Planned
from harness.scenario.axes import named
from harness.verdicts import cudnn

_PARTS = {"cuda": 2, "cudnn": 3}  # how many leading numbers name a version of each


def separate(
    examiner: Examiner, oracle: CellOracle, step: Culprit, values: Values
) -> Iterator[tuple[str, list[Culprit]]]:
    """Test whether a change of CUDA or cuDNN, and not of the framework, causes the failure.

    `step` holds the passing and the failing cell that a bisection found. For each of CUDA and cuDNN
    whose version differs between those cells, yield a note and the culprits found.
    """
    for part in _PARTS:
        axis, good, bad = step.axis, step.good, step.bad
        if axis not in (*FRAMEWORKS, "cuda") or part in bad or not step.is_alone:
            continue
        before, after = _version_of(oracle, good, part), _version_of(oracle, bad, part)
        if not (before and after) or before == after:
            continue
        name, title = named(axis).title, named(part).title
        moved = f"From {name} {good[axis]} to {bad[axis]}, {title} went from {before} to {after}"
        if part == "cudnn" and cudnn.was_idle(oracle.result(bad)):
            yield f"{moved}. It did no work where the code fails, so it was not tested.", []
            continue
        good, bad = {**good, part: before}, {**bad, part: after}
        oracle.added_axes += (part,)
        holds = examiner.fails(bad) and examiner.fails(good) is False
        found = isolate(examiner, good, bad, values) if holds else []
        if any(blames_idle_cudnn(oracle, each) for each in found):
            yield f"{moved}. One side did no work with it, so its versions can't be compared.", []
            continue
        told_apart = [each for each in found if each.is_alone]
        yield (
            f"{moved}. {_finding(told_apart, axis, part)}",
            [each for each in told_apart if each.axis == part],
        )
        step = told_apart[-1] if told_apart else step


def blames_idle_cudnn(oracle: CellOracle, found: Culprit) -> bool:
    """Return whether the culprit is cuDNN, although cuDNN did no work on one side or both."""
    sides = map(oracle.result, (found.good, found.bad))
    return found.axis == "cudnn" and any(map(cudnn.was_idle, sides))


def _version_of(oracle: CellOracle, cell: Axes, part: str) -> str | None:
    plan = oracle.plan(cell)
    version = plan.stack.axes[part] if isinstance(plan, Planned) else None
    return version and versions.leading(version, _PARTS[part])


def _finding(found: list[Culprit], axis: str, part: str) -> str:
    name, title = named(axis).title, named(part).title
    blamed = {each.axis: each.bad for each in found}
    if len(blamed) == 2:
        return f"It takes both: with either {name} or {title} as it was, the code passes."
    if part in blamed:
        held = f"{name} {blamed[part][axis]}"
        return f"The failure follows {title}: the code both passes and fails with {held}."
    if axis in blamed:
        held = f"{title} {blamed[axis][part]}"
        return f"That is not the cause: the step is the same with {held} on both sides."
    return "No stack that gave an answer has one of these changes without the other."
