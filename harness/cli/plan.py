from typing import TYPE_CHECKING

import click

from harness.cli import options
from harness.cli.selection import Selecting, selecting, shard
from harness.reports import FORMATS

if TYPE_CHECKING:
    from harness.api.selection import Selection


@click.command(cls=Selecting)
@selecting(several=True)
@shard
@click.option(
    "--shards",
    type=click.IntRange(1, 256),
    metavar="N",
    help="With --format github, the most jobs.  [default: one for each stack, up to 256]",
)
@options.for_another_machine
@options.formats(*FORMATS, "github")
@options.verbose
@options.settings(*options.FOR_RESOLVING)
def plan(
    selection: "Selection",
    shards: int | None,
    for_gpu: str | None,
    for_driver: str | None,
    output_format: str,
    **settings: str | None,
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
    context = options.context_of(settings)
    if output_format == "github":
        jobs = operations.split(context, selection, shards or workflow.MOST_JOBS)
        click.echo(workflow.matrix(jobs), nl=False)
        return
    results = operations.plan(context, selection, predict_for)
    output.show(results, output_format)
    output.exit_as_gated(results)
