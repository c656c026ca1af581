"""Prints a command's result."""

import os
import sys
from pathlib import Path

import click

from harness.model import Results
from harness.outcomes import Bisection, Bundle, Triage
from harness.store.format import outcome_to_json, to_json, with_logs_under

_LONGEST_LOG_FOLDER = 45  # leaves room for a log's own name within 80 columns


def show(
    results: Results,
    output_format: str,
    folder: Path | None = None,
    outcome: Triage | Bisection | Bundle | None = None,
    *,
    metrics: bool = False,
) -> None:
    """`folder` is what the logs' paths are relative to."""
    if output_format == "json":
        click.echo(outcome_to_json(outcome, results) if outcome else to_json(results), nl=False)
        return
    from harness.reports import bisect, bundle, table, triage

    if folder and len(str(folder)) <= _LONGEST_LOG_FOLDER:
        results = with_logs_under(results, folder)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    if isinstance(outcome, Triage):
        text = triage.render(outcome, results, colour=colour)
    elif isinstance(outcome, Bisection) and output_format == "markdown":
        text = bisect.as_markdown(outcome, results)
    elif isinstance(outcome, Bisection):
        text = bisect.render(outcome, results, colour=colour)
    elif outcome:
        text = bundle.render(outcome, results)
    else:
        text = table.render(results, colour=colour, metrics=metrics)
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, errors="replace").decode(encoding), nl=False)
    if folder:
        click.echo(f"\nResults and logs are in {folder}", err=True)
