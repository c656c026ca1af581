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
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="A new or empty folder.  [default: NAME-bundle]",
)
@options.output_format
@options.verbose
@options.settings(*options.FOR_BUILDING)
def export(
    selection: "Selection",
    machines: "Machines",
    out: Path | None,
    output_format: str,
    **settings: str | None,
) -> None:
    """Write a folder for a bug report, which runs with Docker alone.

    It holds the first cell that reproduces, or the one that --only names.
    """
    from harness.api import operations
    from harness.cli.output import show

    context = options.context_of(settings)
    named = [path for path in selection.paths if isinstance(path, Path)]
    bundle, results, folder = operations.export(
        context,
        selection,
        operations.Execution(machines),
        out or Path(f"{named[0].stem if named else Path.cwd().name}-bundle"),
    )
    context.progress.say("" if bundle else "\nNo cell could be run, so nothing was written.\n")
    show(results, output_format, None if bundle else folder, bundle)
    sys.exit(ExitCode.DONE if bundle else ExitCode.INCOMPLETE)
