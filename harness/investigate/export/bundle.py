"""Builds a bundle: a folder that runs one cell without the harness."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.core import versions
from harness.core.errors import BadInput, HarnessError, Impossible
from harness.core.file_sets import write_folder
from harness.core.model.axes import Device
from harness.core.model.outcomes import Bundle, Removal
from harness.core.model.scenario import Cell
from harness.core.model.stack import Stack
from harness.core.model.verdict import Verdict
from harness.core.text import printable
from harness.hosts import standalone
from harness.investigate.export import public, report
from harness.investigate.export.personal import Anonymizer
from harness.investigate.export.public import Public
from harness.investigate.triage import start
from harness.investigate.triage.findings import Run
from harness.probe.workspace import remove
from harness.running import build, originals
from harness.running.attempts import code_job
from harness.running.session import Session
from harness.runtimes import recipe
from harness.verdicts.failure import key_words

LOG = "output.log"
REPORT = "README.md"


def check_free(out: Path) -> None:
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise BadInput(f"{out} is there already, and was left as it is; choose another --out")
    except OSError as error:
        raise BadInput(f"can't write to {out}: {error.strerror}") from error


def export(session: Session, cells: Sequence[Cell], out: Path) -> Bundle | None:
    """Export the first cell that fails, or else the first that runs. Return None if none runs."""
    runs = start.until_one_reproduces(session, cells)
    run = start.failing(runs) or next((each for each in runs if each.answered), None)
    if run is None:
        return None
    session.stay_on_the_host_of(run.plan)
    context = session.context
    shown = public.version_of(run.plan, context.processes)
    exported = shown.plan.varied(name="as exported")
    again = start.run_plan(session, exported, "as exported") if shown.removals else None
    session.check_hosts()

    stack = replace(_stack_to_build(session, run), custom=shown.plan.stack.custom)
    cell = shown.plan.cell
    defaults = _toolkit_variables(session, run)
    job = standalone.in_a_container(code_job(cell, _device(run), defaults))
    with_indexes = context.with_indexes(stack.indexes)
    last = [recipe.code_layer(with_indexes, bool(job.files), cell.scenario.has_build)]
    stack, base = _with_public_images(session, stack, shown.scrub)
    recipes = recipe.whole(context, stack, base, last)
    files = {name: _scrubbed(name, source, shown.scrub) for name, source in recipes.items()}
    edited = (name for name in files if files[name] != recipes[name])
    removals = [*shown.removals, *(Removal(name, "edited", public.PRIVATE) for name in edited)]
    files |= standalone.files_of(job, settable=("HARNESS_DEVICE", *shown.variables))
    if cell.scenario.has_build:
        files[standalone.BUILD_SCRIPT] = standalone.build_script(build.job_of(shown.plan, defaults))
    files[LOG] = shown.scrub(printable(run.log.replace("\r", "\n"))).encode()

    same = _ending(again, shown) == _ending(run, shown) if again else None
    warnings = report.warnings(run, again, same, stack, session.runtime_name)
    bundle = Bundle(
        folder=str(out),
        cell=run.result.id,
        files=tuple(sorted([*files, REPORT])),
        commands=report.commands(cell.scenario, _device(run), stack),
        removals=tuple(removals),
        same_after_removals=same,
        warnings=tuple(map(shown.scrub, warnings)),
    )
    files[REPORT] = report.render(bundle, run, runs, shown, stack).encode()
    try:
        write_folder(out, files)
    except OSError as error:
        raise HarnessError(f"can't write to {out}: {error.strerror}") from error
    if change := originals.changed_file(cell.scenario.originals):
        for written in out.iterdir():  # These may not be the files that the cell ran on.
            remove(str(written))
        raise HarnessError(change)
    return bundle


def _toolkit_variables(session: Session, run: Run) -> dict[str, str]:
    """Return the CUDA toolkit's variables, except paths, which the image sets for itself."""
    variables = session.prepare(run.plan).variables if run.plan.request.toolkit else {}
    return {name: value for name, value in variables.items() if "/" not in value}


def _ending(run: Run, shown: Public) -> tuple[Verdict | None, tuple[str, ...]]:
    return run.verdict, key_words(shown.scrub(run.reason))


def _device(run: Run) -> Device:
    """Return the bundle's device: the CPU if the failure was seen there, or else the cell's."""
    shows_on_the_cpu = start.failing([run]) and not (run.on_gpu or run.adjusted)
    return "cpu" if shows_on_the_cpu else run.result.device


def _stack_to_build(session: Session, run: Run) -> Stack:
    """Return the stack for the Dockerfile.

    The current interpreter has no lock, so this resolves a stack with the same versions.
    """
    stack, request = run.plan.stack, run.plan.request
    if stack.conda or stack.custom.image:
        return stack
    request = replace(request, python=request.python or versions.leading(stack.python, 2))
    if stack.framework and stack.release and not request.wheel:
        request = replace(request, framework=stack.framework, release=stack.release)
    try:
        return session.resolver.resolve(request)
    except Impossible as error:
        raise HarnessError(f"no Dockerfile can build this interpreter's stack: {error}") from error


def _with_public_images(session: Session, stack: Stack, scrub: Anonymizer) -> tuple[Stack, str]:
    """Return the stack and its base image, with private image names replaced.

    A scrubbed name can't be used, since it could be the name of a stranger's image.
    """

    def public_or(instead: str, image: str | None) -> str | None:
        return instead if image and scrub(image) != image else image

    custom = replace(
        stack.custom,
        image=public_or(report.HIDDEN_IMAGE, stack.custom.image),
        base_image=public_or(report.HIDDEN_IMAGE, stack.custom.base_image),
    )
    base = session.base_image(stack) or session.context.settings.base_image
    return replace(stack, custom=custom), public_or("", base) or recipe.DEFAULT_BASE_IMAGE


def _scrubbed(name: str, source: Path | bytes, scrub: Anonymizer) -> Path | bytes:
    if isinstance(source, bytes) and name == recipe.CA_BUNDLE:
        return scrub.certificates(source.decode(errors="replace")).encode()
    if isinstance(source, bytes) and recipe.holds_addresses(name):
        return scrub.addresses(source.decode()).encode()
    return source
