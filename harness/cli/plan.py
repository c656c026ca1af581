import sys
from pathlib import Path
from typing import Literal

import click

from harness.cli import options


@click.command()
@options.selection
@options.output_format
@options.settings
def plan(
    scenarios: tuple[Path, ...],
    only: tuple[str, ...],
    device: Literal["gpu", "cpu"] | None,
    output_format: str,
    **settings: str | None,
) -> None:
    """Show the cells, their stacks, and what is to download."""
    from harness import api
    from harness.cli.output import show
    from harness.verdicts.expectations import exit_code

    results = api.plan(options.context_of(settings), api.Selection(scenarios, only, device))
    show(results, output_format)
    sys.exit(exit_code(results))
