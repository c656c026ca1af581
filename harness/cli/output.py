"""Prints a command's result."""

import os
import sys
from pathlib import Path

import click

from harness.model import Results
from harness.store.format import to_json, with_logs_under

_LONGEST_LOG_FOLDER = 45  # leaves room for a log's own name within 80 columns


def show(results: Results, output_format: str, folder: Path | None = None) -> None:
    """`folder` is what the logs' paths are relative to."""
    if output_format == "json":
        click.echo(to_json(results), nl=False)
        return
    from harness.reports import table

    if folder and len(str(folder)) <= _LONGEST_LOG_FOLDER:
        results = with_logs_under(results, folder)
    text = table.render(results, colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, errors="replace").decode(encoding), nl=False)
    if folder:
        click.echo(f"\nResults and logs are in {folder}", err=True)
