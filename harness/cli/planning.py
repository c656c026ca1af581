"""The commands that resolve stacks and build nothing: `plan`, `lock` and `render`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli import options
from harness.cli.selection import Selecting, selecting, shard
from harness.reports import FORMATS

if TYPE_CHECKING:
    from harness.api.selection import Selection
    from harness.core.context import Context


@click.command(cls=Selecting)
@selecting(several=True)
@shard
@click.option(
    "--shards",
    type=click.IntRange(1, 256),
    metavar="N",
    help="With --format github, the most jobs.  [default: one for each stack, up to 256]",
)
@options.for_gpu
@options.for_driver
@options.formats(*FORMATS, "github")
@options.settings(*options.FOR_RESOLVING)
def plan(
    context: "Context",
    selection: "Selection",
    shards: int | None,
    for_gpu: str | None,
    for_driver: str | None,
    output_format: str,
) -> None:
    """Show the cells, their stacks, and what is to download.

    --format github prints a GitHub Actions matrix, with a `shard` for each job.
    """
    from harness.api import operations, predicting
    from harness.cli import output
    from harness.reports import workflow

    predict_for = predicting.machine(for_gpu, for_driver)
    if selection.shard if output_format == "github" else shards:
        raise click.UsageError("--shards N goes with --format github, and --shard I/N without it.")
    if output_format == "github" and predict_for:
        raise click.UsageError("--format github has no place for --for-gpu or --for-driver.")
    if output_format == "github":
        jobs = operations.split(context, selection, shards or workflow.MOST_JOBS)
        click.echo(workflow.matrix(jobs), nl=False)
        return
    results = operations.plan(context, selection, predict_for)
    output.show(results, output_format)
    output.exit_as_gated(results)


@click.command()
@click.argument("scenarios", nargs=-1, required=True, metavar="SCENARIO...", type=options.PATH)
@click.option("--upgrade", is_flag=True, help="Resolve every stack afresh.")
@click.option(
    "--out",
    metavar="FILE",
    type=options.PATH,
    help="Where to write.  [default: NAME.lock.json, beside the scenario]",
)
@options.output_format
@options.settings(*options.FOR_RESOLVING)
def lock(
    context: "Context",
    scenarios: tuple[Path, ...],
    upgrade: bool,
    out: Path | None,
    output_format: str,
) -> None:
    """Write down every file of every stack, so that later runs get the same.

    Stacks that the lock file has already stay as they are.
    """
    from harness.api import locking
    from harness.cli import output
    from harness.reports import formats, results_json

    results, files = locking.lock(context, scenarios, out, upgrade=upgrade)
    text = formats.render("table", results, None, colour=output.in_colour())
    document = results_json.with_keys(results, files=list(map(str, files)))
    output.show_text_or_json(output_format, text, document)
    for file in files:
        context.progress.say(f"Wrote {file}")
    output.exit_as_gated(results)


@click.command(cls=Selecting)
@selecting(several=True)
@shard
@click.option("--out", required=True, metavar="DIR", type=options.PATH, help="Where to write.")
@options.output_format
@options.settings(*options.FOR_RESOLVING, "base_image")
def render(context: "Context", selection: "Selection", out: Path, output_format: str) -> None:
    """Write a Docker build context for each stack."""
    from harness.api import operations
    from harness.cli import output
    from harness.core.text import axes_text
    from harness.reports import results_json

    results, folders = operations.render(context, selection, out)
    for cell in results.cells:
        if cell.verdict:
            context.progress.say(f"{axes_text(cell.axes)}: {cell.verdict}: {cell.reason}")
    contexts = {stack: str(folder) for stack, folder in folders.items()}
    if output_format == "json":
        click.echo(results_json.with_keys(results, kind="render", contexts=contexts), nl=False)
    else:
        for folder in contexts.values():
            click.echo(folder)
    output.exit_as_gated(results)
