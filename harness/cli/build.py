from typing import TYPE_CHECKING

import click

from harness.cli import options
from harness.cli.selection import Selecting, selecting, shard

if TYPE_CHECKING:
    from harness.api.selection import Selection
    from harness.running.choose import Machines


@click.command(cls=Selecting)
@selecting(several=True)
@shard
@options.machines(remote=True)
@options.output_format
@options.verbose
@options.settings(*options.FOR_BUILDING)
def build(
    selection: "Selection", machines: "Machines", output_format: str, **settings: str | None
) -> None:
    """Build the stacks, and run nothing. It needs no GPU.

    With --registry and --push, other machines then have nothing to build.
    """
    from harness.api import operations
    from harness.cli import output

    context = options.context_of(settings)
    results = operations.build(context, selection, machines)
    context.progress.say("")
    output.show(results, output_format)
    output.exit_as_gated(results)
