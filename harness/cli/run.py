import sys
from pathlib import Path
from typing import Literal

import click

from harness.cli import options
from harness.errors import ExitCode


@click.command()
@options.selection
@options.machine
@click.option("--jobs", "-j", type=click.IntRange(min=1), default=1, help="Cells to run at once.")
@options.repeat
@click.option("--no-control", is_flag=True, help="With no GPU, build nothing and skip the CPU run.")
@click.option("--resume", is_flag=True, help="Keep earlier results that still hold.")
@options.results_folder
@options.output_format
@options.settings
def run(
    scenarios: tuple[Path, ...],
    only: tuple[str, ...],
    device: Literal["gpu", "cpu"] | None,
    runtime: str,
    gpus: str,
    jobs: int,
    repeat: int | None,
    no_control: bool,
    resume: bool,
    out: Path | None,
    output_format: str,
    **settings: str | None,
) -> None:
    """Build the stacks, run the cells, and print the table."""
    from harness import api
    from harness.cli.output import show
    from harness.running.cell import Options
    from harness.verdicts.expectations import exit_code

    context = options.context_of(settings)
    how = api.Execution(runtime, gpus, out, resume, Options(jobs, control=not no_control))
    results, folder = api.run(context, api.Selection(scenarios, only, device, repeat), how)
    context.progress.say("")
    show(results, output_format, folder)
    sys.exit(ExitCode.INTERRUPTED if context.processes.stop.is_set() else exit_code(results))
