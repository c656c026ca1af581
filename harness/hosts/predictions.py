"""Predicts whether the stacks in results are supported on another machine.

No I/O.

It reads no verdict, and changes nothing but `prediction` and `predicted_for`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from harness.catalog import support, torch
from harness.catalog.builds import CONDA_FORGE
from harness.catalog.software import Software, readable
from harness.core import versions
from harness.core.model.result import CellResult, Results, StackFacts
from harness.core.model.stack import Targets
from harness.core.model.support import Machine, Outlook, Prediction, Support, SupportedBuild

_PUBLIC_CHANNELS = (*torch.CHANNELS, CONDA_FORGE)


def predicted(results: Results, machine: Machine | None) -> Results:
    """Return the results with predictions for `machine`, or unchanged if `machine` is None."""
    if machine is None:
        return results
    machine = replace(machine, capability=readable(machine.capability))
    stacks: dict[str, StackFacts] = {}
    found: dict[str, Prediction] = {}
    # Of the cells that share a stack, prefer one for which the stack was built and inspected.
    for cell in sorted(results.cells, key=lambda cell: (not cell.compiled_for, not cell.observed)):
        if (stack := cell.stack) and stack.id not in stacks:
            platform = results.locks.get(stack.id, {}).get("platform", torch.PLATFORM)
            stacks[stack.id] = stack
            found[stack.id] = _of_stack(stack, cell.compiled_for, platform, machine)
    cells = tuple(
        replace(cell, prediction=found[cell.stack.id] if cell.stack else None)
        for cell in results.cells
    )
    frameworks = dict.fromkeys(stack.framework for stack in stacks.values() if stack.framework)
    oldest = [*_oldest_among(cells)]
    newest: list[SupportedBuild] = []
    if all(lock.get("platform") == torch.PLATFORM for lock in results.locks.values()):
        for name in frameworks:
            oldest += _known(partial(support.oldest_supported, name, machine), name)
            newest += _known(partial(support.newest_supported, name, machine), name)
    outlook = Outlook(machine, tuple(oldest), tuple(newest))
    return replace(results, cells=cells, predicted_for=outlook)


def _of_stack(
    stack: StackFacts, read: Targets | None, platform: str, machine: Machine
) -> Prediction:
    if stack.image and not stack.python:
        return Prediction(Support.UNKNOWN, "only a run can look into an image", ("not_known",))
    if not (stack.cuda or stack.framework):
        return Prediction(Support.UNKNOWN, "it names no framework and no CUDA", ("not_known",))
    if not stack.cuda and stack.channel in _PUBLIC_CHANNELS:
        return Prediction(Support.UNSUPPORTED, "it is for the CPU alone", ("no_cuda",))
    is_catalogued = platform == torch.PLATFORM and stack.channel
    software = Software(
        *(stack.framework, stack.release, stack.cuda, stack.cudnn),
        channel=stack.channel if is_catalogued else "own",
        sass=read.sass if read else None,
        ptx=read.ptx if read else None,
        libraries=read.libraries if read else (),
        is_read=bool(read and read.sass is not None),
    )
    fit = support.fit(software, machine, brief=True)
    kinds = tuple(dict.fromkeys(finding.kind for finding in fit.telling))
    return Prediction(fit.support, fit.reason, kinds, "binaries" if software.is_read else "catalog")


def _oldest_among(cells: Sequence[CellResult]) -> Iterator[SupportedBuild]:
    """Yield the oldest build in these cells that is predicted to be supported.

    One build is yielded for each framework in each scenario.
    """
    groups: dict[tuple[str, str], list[SupportedBuild]] = {}
    for cell in cells:
        is_supported = cell.prediction and cell.prediction.support is Support.SUPPORTED
        if is_supported and (stack := cell.stack) and (name := stack.framework):
            build = SupportedBuild(name, stack.release, stack.cuda, stack.channel, cell.scenario)
            groups.setdefault((cell.scenario, name), []).append(build)
    for group in groups.values():
        yield min(
            group,
            key=lambda each: [
                versions.parse(readable(v) or "0") for v in (each.release, each.cuda)
            ],
        )


def _known(
    find: Callable[[str | None], Software | None], framework: str
) -> Iterator[SupportedBuild]:
    """Yield the catalog's build that `find` picks from any channel, then its pick from PyPI.

    `find` is a function that takes a channel's name, or None for any. No build is yielded twice.
    """
    for build in dict.fromkeys(filter(None, map(find, (None, "pypi")))):
        yield SupportedBuild(framework, build.release, build.cuda, build.channel)
