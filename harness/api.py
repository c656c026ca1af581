"""What the commands call."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from harness.context import Context
from harness.errors import BadInput, HarnessError
from harness.files import bundled
from harness.hosts.selection import GpuRequest
from harness.model import Cell, Device, Results, Scenario
from harness.progress import Progress
from harness.running import planning, scheduler
from harness.running.cell import Options
from harness.runtimes.base import Runtime
from harness.runtimes.choose import choose
from harness.scenario import matrix
from harness.scenario.load import load
from harness.stacks.resolve import Resolver
from harness.store import folder, format
from harness.store.merge import merge
from harness.text import axes_text


@dataclass(frozen=True)
class Selection:
    """Which cells a command is about."""

    paths: Sequence[Path]
    only: Sequence[str] = ()
    device: Device | None = None
    repeat: int | None = None


def plan(context: Context, selection: Selection) -> Results:
    return planning.as_plan(_plans(context, selection))


def render(context: Context, selection: Selection, out: Path) -> tuple[Results, dict[str, Path]]:
    """The plan, and the build context of each stack by its id."""
    from harness.runtimes import recipe  # brings Jinja2

    plans = _plans(context, selection)
    folders = {}
    for stack in planning.stacks_of(plans):
        torch = f"torch{stack.torch}-" if stack.torch else ""
        folders[stack.id] = out / f"{torch}py{stack.python}-{stack.id[:8]}"
        try:
            recipe.render(context, stack, folders[stack.id])
        except OSError as error:
            raise BadInput(f"can't write to {out}: {error.strerror}") from error
    return planning.as_plan(plans), folders


def run(
    context: Context,
    selection: Selection,
    *,
    runtime: str = "auto",
    gpus: str = "all",
    out: Path | None = None,
    resume: bool = False,
    options: Options | None = None,
) -> tuple[Results, Path]:
    """The results, and their folder. After an interruption some cells are `pending`."""
    gpu_request = GpuRequest.parse(gpus)
    resolver = Resolver(context)
    scenarios = _load(selection)
    cells = _cells(scenarios, selection, resolver)
    path = out or folder.default_path(context.settings.home, scenarios, resume)
    with folder.opened(path, resume) as opened:
        chosen: Runtime | HarnessError
        try:
            chosen = choose(runtime, context, resolver, gpu_request, scenarios)
        except HarnessError as error:
            chosen = error
        return scheduler.run_cells(context, chosen, cells, opened, options or Options()), path


def report(progress: Progress, paths: Sequence[Path]) -> tuple[Results, Path]:
    """The merged results, and the folder that their logs are relative to."""
    files = [path / format.FILE_NAME if path.is_dir() else path for path in paths]
    runs = [format.read(file)[0] for file in files]
    if len(runs) == 1:
        return runs[0], files[0].parent
    folders = [file.parent.resolve() for file in files]
    common = Path(os.path.commonpath(folders))
    merged, conflicts = merge(
        [
            format.with_logs_under(run, each.relative_to(common))
            for run, each in zip(runs, folders, strict=True)
        ]
    )
    for earlier, later in conflicts:
        progress.say(
            f"{later.scenario}, {axes_text(later.axes)}: {earlier.verdict} in one run and "
            f"{later.verdict} in a later one, which is shown"
        )
    return merged, common


def _plans(context: Context, selection: Selection) -> list[planning.Planned | planning.Refused]:
    resolver = Resolver(context)
    cells = _cells(_load(selection), selection, resolver)
    return planning.plan_cells(context, resolver.resolve, cells)


def _load(selection: Selection) -> list[Scenario]:
    given: dict[str, Any] = {"device": selection.device, "repeat": selection.repeat}
    overrides = {key: value for key, value in given.items() if value}
    scenarios: dict[str, Scenario] = {}
    problems = []
    for path in {path.resolve(): path for path in selection.paths}.values():
        try:
            scenario = replace(load(_located(path)), **overrides)
        except BadInput as error:
            problems.append(str(error))
            continue
        if (first := scenarios.setdefault(scenario.name, scenario)) is not scenario:
            problems.append(f"{path}:1: {first.path} is named `{first.name}` too; change a `name`")
    if problems:
        raise BadInput("\n".join(problems))
    return list(scenarios.values())


def _located(path: Path) -> Path:
    """`scenarios/NAME.yaml` finds a ready scenario outside a checkout too."""
    ready = bundled("scenarios") / path.name
    is_ready = path.parent == Path("scenarios") and not path.exists() and ready.is_file()
    return ready if is_ready else path


def _cells(scenarios: Sequence[Scenario], selection: Selection, resolver: Resolver) -> list[Cell]:
    releases = cache(resolver.releases)  # `exclude` and --only may ask for every cell
    cells = [
        Cell(scenario, axes)
        for scenario in scenarios
        for axes in matrix.expand(scenario.matrix, releases)
    ]
    return matrix.only(cells, selection.only, releases)
