import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli import options
from harness.cli.help import Sectioned
from harness.cli.selection import access, selection_of, which_cells

if TYPE_CHECKING:
    from harness.running.choose import Machines


@click.command(cls=Sectioned)
@click.argument("scenario", type=options.PATH)
@options.together(*which_cells, *access)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@options.machines(remote=True)
@options.verbose
@options.settings(*options.FOR_BUILDING)
def shell(scenario: Path, command: tuple[str, ...], machines: "Machines", **given: Any) -> None:
    """Open a shell in one cell, or run a command there.

    It has the cell's stack, files, variables and GPU. Choose the cell with --only.
    """
    from harness.api import operations

    selection = selection_of([scenario], None, given)
    context = options.context_of(given)
    sys.exit(operations.shell(context, selection, operations.Execution(machines), command))
