import sys
from pathlib import Path
from typing import Literal

import click

from harness.cli import options
from harness.errors import ExitCode


@click.command()
@options.selection
@click.option(
    "--runtime",
    type=click.Choice(["auto", "docker", "podman", "venv", "current"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="auto takes Docker, else Podman, else venv.",
)
@click.option("--gpus", default="all", show_default=True, help="As Docker's: all, 2 or device=0,1.")
@click.option("--jobs", "-j", type=click.IntRange(min=1), default=1, help="Cells to run at once.")
@click.option("--repeat", type=click.IntRange(min=1), help="Attempts for each cell.")
@click.option("--no-control", is_flag=True, help="With no GPU, build nothing and skip the CPU run.")
@click.option("--resume", is_flag=True, help="Keep earlier results that still hold.")
@click.option(
    "--out", metavar="DIR", type=click.Path(path_type=Path), help="Where results.json and logs go."
)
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
    results, folder = api.run(
        context,
        api.Selection(scenarios, only, device, repeat),
        runtime=runtime,
        gpus=gpus,
        out=out,
        resume=resume,
        options=Options(jobs, control=not no_control),
    )
    context.progress.say("")
    show(results, output_format, folder)
    sys.exit(ExitCode.INTERRUPTED if context.processes.stop.is_set() else exit_code(results))
