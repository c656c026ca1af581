import sys
from pathlib import Path

import click

from harness.cli import options


@click.command()
@click.argument("path", type=options.PATH)
@options.output_format
def inspect(path: Path, output_format: str) -> None:
    """Show the GPU architectures that a wheel, library or environment was compiled for.

    PATH is a file, or a folder to search. Nothing in it is run.
    """
    from harness.binaries import inspection
    from harness.cli import output
    from harness.core.errors import ExitCode
    from harness.core.progress import Progress
    from harness.reports import binaries

    found = inspection.inspect(path, Progress())
    output.show_text_or_json(output_format, binaries.render(found), binaries.as_json(found))
    sys.exit(ExitCode.INCOMPLETE if found.unread else ExitCode.DONE)
