"""What the commands call."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from harness.bisection import goal as goals
from harness.bisection.bisect import Bisector
from harness.context import Context
from harness.diagnosis import triage as diagnosis
from harness.errors import BadInput
from harness.files import bundled, write_atomically
from harness.model import Cell, Device, Results, Scenario, Stack
from harness.outcomes import Bisection, Bundle, Triage
from harness.progress import Progress
from harness.running import planning, project
from harness.running import shell as shells
from harness.running.cell import Options, needs_host
from harness.running.fleet import Fleet
from harness.running.scheduler import Scheduler
from harness.runtimes import standalone
from harness.runtimes.choose import Machines, choose
from harness.scenario import matrix
from harness.scenario.command_line import CommandLine, save, scenario_of
from harness.scenario.load import load
from harness.stacks.resolve import Resolver
from harness.store import folder, format
from harness.store.merge import merge
from harness.text import axes_text, size


@dataclass(frozen=True)
class Selection:
    """Which cells a command is about."""

    paths: Sequence[Path]
    only: Sequence[str] = ()
    device: Device | None = None
    repeat: int | None = None
    command_line: CommandLine | None = None  # in place of `paths`


@dataclass(frozen=True)
class Execution:
    """Where cells run, and where their results go."""

    machines: Machines = field(default_factory=Machines)
    out: Path | None = None
    resume: bool = False
    options: Options = field(default_factory=Options)


def plan(context: Context, selection: Selection) -> Results:
    return planning.as_plan(_plans(context, selection))


def render(context: Context, selection: Selection, out: Path) -> tuple[Results, dict[str, Path]]:
    """The plan, and the build context of each stack by its id."""
    from harness.runtimes import recipe  # brings Jinja2

    plans = _plans(context, selection)
    folders = {}
    for stack in planning.stacks_of(plans):
        folders[stack.id] = out / f"{_folder_name(stack)}-{stack.id[:8]}"
        try:
            standalone.write(folders[stack.id], recipe.whole(context, stack))
        except OSError as error:
            raise BadInput(f"can't write to {out}: {error.strerror}") from error
    return planning.as_plan(plans), folders


def run(context: Context, selection: Selection, how: Execution) -> tuple[Results, Path]:
    """The results, and their folder. After an interruption some cells are `pending`."""
    with _running(context, selection, how) as (scheduler, cells):
        return scheduler.run_all(cells), scheduler.folder.path


def triage(
    context: Context, selection: Selection, how: Execution, max_stacks: int
) -> tuple[Triage, Results, Path]:
    """The conclusion, every cell that it ran, and their folder."""
    with _running(context, selection, how, "-triage") as (scheduler, cells):
        everything = _cells([cells[0].scenario], replace(selection, only=()), Resolver(context))
        saved = scheduler.folder.path / format.TRIAGE_FILE_NAME
        saved.unlink(missing_ok=True)  # An earlier one is not of the results that replace its own.
        found = diagnosis.triage(scheduler, cells, everything, max_stacks)
        write_atomically(saved, format.outcome_to_json(found, scheduler.results()))
        return found, scheduler.results(), scheduler.folder.path


def bisect(
    context: Context, selection: Selection, how: Execution, question: goals.Question
) -> tuple[Bisection, Results, Path]:
    """The outcome, every cell that it ran, and their folder."""
    how.machines.check()
    resolver = Resolver(context)
    releases = cache(resolver.releases)
    with _fixed(context, selection, heeds_expect=False) as [scenario]:
        scenario = goals.with_its_values(scenario, question)
        goal = goals.goal_of(question, _cells([scenario], selection, resolver), releases)
        _save(context, selection)
        series = (
            f"-bisect-{goals.name_of(question, sorted(selection.only), how.machines.are_remote)}"
        )
        path = how.out or folder.default_path(context.settings.home, [scenario], True, series)
        ends = [Cell(scenario, end) for base in goal.bases for end in goal.ends(*base)]
        with _scheduler(context, resolver, replace(how, resume=False), path, ends) as scheduler:
            bisector = Bisector(scheduler, scenario, question, goal, releases, resume=how.resume)
            saved = path / format.BISECT_FILE_NAME
            saved.unlink(missing_ok=True)
            try:
                found = bisector.run()
            except KeyboardInterrupt:
                context.progress.say("The answers so far are kept, and the same command goes on.")
                raise
            write_atomically(saved, format.outcome_to_json(found, scheduler.results()))
            return found, scheduler.results(), path


def export(
    context: Context, selection: Selection, how: Execution, out: Path
) -> tuple[Bundle | None, Results, Path]:
    """The bundle, if any cell could be run; every cell that it ran, and their folder."""
    from harness.export import bundle  # brings Jinja2

    bundle.check_free(out)
    with _running(context, selection, how, "-export") as (scheduler, cells):
        return bundle.export(scheduler, cells, out), scheduler.results(), scheduler.folder.path


def shell(context: Context, selection: Selection, how: Execution, command: Sequence[str]) -> int:
    """The exit code of the command, or with none of the shell."""
    with tempfile.TemporaryDirectory(prefix="harness-") as no_results:
        how = replace(how, out=Path(no_results))
        with _running(context, selection, how, one_cell=True) as (scheduler, [cell]):
            return shells.open_in(scheduler, cell, command)


@contextmanager
def _running(
    context: Context,
    selection: Selection,
    how: Execution,
    series: str = "",
    *,
    one_cell: bool = False,
) -> Iterator[tuple[Scheduler, list[Cell]]]:
    """A `series` is for a command that only asks about cells.

    It heeds no `expect`, and its folders are apart from those that `run --resume` looks in.
    """
    how.machines.check()
    resolver = Resolver(context)
    with _fixed(context, selection, heeds_expect=not series) as scenarios:
        cells = _cells(scenarios, selection, resolver)
        if one_cell:
            cells = [shells.the_one(cells)]
        _save(context, selection)
        path = how.out or folder.default_path(context.settings.home, scenarios, how.resume, series)
        with _scheduler(context, resolver, how, path, cells) as scheduler:
            yield scheduler, cells


@contextmanager
def _fixed(
    context: Context, selection: Selection, *, heeds_expect: bool
) -> Iterator[list[Scenario]]:
    """The scenarios, with their projects as they are now."""
    scenarios = [s if heeds_expect else replace(s, expect=()) for s in _load(context, selection)]
    with tempfile.TemporaryDirectory(prefix="harness-project-") as copies:
        yield [_frozen(context, each, Path(copies, str(n))) for n, each in enumerate(scenarios)]


@contextmanager
def _scheduler(
    context: Context, resolver: Resolver, how: Execution, path: Path, cells: Sequence[Cell]
) -> Iterator[Scheduler]:
    """`cells` tell which runtime will do, and whether GPUs matter."""
    scenarios = list(dict.fromkeys(cell.scenario for cell in cells))
    with_gpus = any(map(needs_host, cells))
    runtimes = choose(how.machines, context, resolver, scenarios, with_gpus=with_gpus)
    with folder.opened(path, how.resume) as opened:
        fleet = Fleet(context, runtimes, opened, how.options)
        with fleet.opened(surveys=with_gpus):
            yield Scheduler(context, fleet, opened)


def _frozen(context: Context, scenario: Scenario, copies: Path) -> Scenario:
    scenario = project.frozen(scenario, copies)
    if scenario.snapshot and scenario.snapshot.size >= project.LARGE_BYTES:
        context.progress.say(
            f"The project holds {size(scenario.snapshot.size)}. It is copied once, and attempts "
            "take turns with that copy. Data that is given by `mounts` is not copied at all."
        )
    return scenario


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


def _folder_name(stack: Stack) -> str:
    if stack.custom.image:
        return re.sub(r"[^\w.]+", "-", stack.custom.image.rpartition("/")[2])[:60]
    framework = f"{stack.framework}{stack.release}-" if stack.framework else ""
    return f"{framework}py{stack.python}"


def _plans(context: Context, selection: Selection) -> list[planning.Planned | planning.Refused]:
    resolver = Resolver(context)
    cells = _cells(_load(context, selection), selection, resolver)
    _save(context, selection)
    return planning.plan_cells(context, resolver.resolve, cells)


def _load(context: Context, selection: Selection) -> list[Scenario]:
    if selection.command_line:
        scenarios = [scenario_of(selection.command_line, selection.device, selection.repeat)]
    else:
        scenarios = _from_files(selection)
    for notice in (notice for scenario in scenarios for notice in scenario.notices):
        context.progress.say_once(notice)
    return scenarios


def _save(context: Context, selection: Selection) -> None:
    """Only once the input has proved sound, so that a corrected command can save too."""
    if (line := selection.command_line) and line.save:
        save(line, selection.device, selection.repeat)
        context.progress.say(f"Saved as {line.save}.")


def _from_files(selection: Selection) -> list[Scenario]:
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
