from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli import options
from harness.cli.selection import Selecting, selecting, shard

if TYPE_CHECKING:
    from harness.api.selection import Selection


@click.command(cls=Selecting)
@selecting(several=True)
@shard
@click.option("--out", required=True, metavar="DIR", type=options.PATH, help="Where to write.")
@options.output_format
@options.verbose
@options.settings(*options.FOR_RESOLVING, "base_image")
def render(selection: "Selection", out: Path, output_format: str, **settings: str | None) -> None:
    """Write a Docker build context for each stack."""
    from harness.api import operations
    from harness.cli import output
    from harness.core.text import axes_text
    from harness.reports import results_json

    context = options.context_of(settings)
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
