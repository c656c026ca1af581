"""Prints a command's result."""

import os
import sys
from pathlib import Path

import click

from harness.model import Results, Triage
from harness.store.format import to_json, triage_to_json, with_logs_under

_LONGEST_LOG_FOLDER = 45  # leaves room for a log's own name within 80 columns


def show(
    results: Results, output_format: str, folder: Path | None = None, triage: Triage | None = None
) -> None:
    """`folder` is what the logs' paths are relative to."""
    if output_format == "json":
        click.echo(triage_to_json(triage, results) if triage else to_json(results), nl=False)
        return
    from harness.reports import table
    from harness.reports import triage as triage_report

    if folder and len(str(folder)) <= _LONGEST_LOG_FOLDER:
        results = with_logs_under(results, folder)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    if triage:
        text = triage_report.render(triage, results, colour=colour)
    else:
        text = table.render(results, colour=colour)
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, errors="replace").decode(encoding), nl=False)
    if folder:
        click.echo(f"\nResults and logs are in {folder}", err=True)
