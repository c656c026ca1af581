import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli import options
from harness.cli.selection import Selecting, selecting
from harness.core.errors import ExitCode

if TYPE_CHECKING:
    from harness.api.selection import Selection
    from harness.running.choose import Machines


@click.command(cls=Selecting)
@selecting(several=False)
@options.machines(remote=True)
@options.repeat
@click.option(
    "--max-stacks",
    type=click.IntRange(min=0),
    default=8,
    show_default=True,
    help="The most neighbouring stacks to build.",
)
@options.results_folder
@options.output_format
@options.verbose
@options.settings(*options.FOR_BUILDING)
def triage(
    selection: "Selection",
    machines: "Machines",
    max_stacks: int,
    out: Path | None,
    output_format: str,
    **settings: str | None,
) -> None:
    """Tell stack from memory from code, and find a stack that works.

    It starts from the first cell that reproduces, or the one that --only names.
    """
    from harness.api import operations
    from harness.cli.output import show
    from harness.verdicts.gate import exit_code

    context = options.context_of(settings)
    found, results, folder = operations.triage(
        context, selection, operations.Execution(machines, out), max_stacks
    )
    context.progress.say("")
    show(results, output_format, folder, found)
    sys.exit(ExitCode.DONE if found.start else exit_code(results))
