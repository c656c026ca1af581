import sys
from typing import TYPE_CHECKING

import click

from harness.cli import options
from harness.cli.selection import Selecting, selecting, shard

if TYPE_CHECKING:
    from harness.api import Selection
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
    from harness import api
    from harness.cli.output import show
    from harness.verdicts.gate import exit_code

    context = options.context_of(settings)
    results = api.build(context, selection, machines)
    context.progress.say("")
    show(results, output_format)
    sys.exit(exit_code(results))
