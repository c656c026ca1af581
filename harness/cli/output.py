"""Prints a command's result, and writes the reports that it was asked for."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from harness.cli import signals
from harness.core.errors import BadInput, HarnessError
from harness.core.files import check_replaceable, write_atomically
from harness.core.model.result import Results
from harness.core.text import inert, inert_json
from harness.reports import formats
from harness.verdicts import gate

if TYPE_CHECKING:
    from harness.core.model.outcomes import Outcome


def show(
    results: Results,
    output_format: str,
    folder: Path | None = None,
    outcome: "Outcome | None" = None,
    *,
    metrics: bool = False,
) -> None:
    """Print the results, or `outcome` if given. The logs' paths are relative to `folder`."""
    colour = in_colour()
    if outcome is None:
        text = formats.render(output_format, results, folder, metrics=metrics, colour=colour)
    else:
        text = formats.render_outcome(output_format, outcome, results, folder, colour=colour)
    _write(text, for_people=output_format == "table")
    if folder and output_format != "json":
        click.echo(f"\nResults and logs are in {folder}", err=True)


def show_text_or_json(output_format: str, text: str, document: str) -> None:
    """Print a command's text or its JSON document, safe for a CI job's log."""
    is_json = output_format == "json"
    _write(inert_json(document) if is_json else inert(text), for_people=not is_json)


def exit_as_gated(results: Results) -> NoReturn:
    """Exit with the code that the results and their gates decide."""
    sys.exit(gate.exit_code(results))


def in_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def _write(text: str, *, for_people: bool) -> None:
    """Print text in the terminal's encoding if it is `for_people`, and otherwise in UTF-8."""
    if for_people:
        encoding = sys.stdout.encoding or "utf-8"
        click.echo(text.encode(encoding, errors="replace").decode(encoding), nl=False)
    else:
        click.echo(text.encode(errors="replace"), nl=False)


def check_reports(paths: Sequence[Path]) -> None:
    """Raise `BadInput` if a report can't be written. Call this before a run that may take hours."""
    for path in paths:
        name = formats.of_file(path)
        existing = next(each for each in Path(os.path.realpath(path)).parents if each.exists())
        if path.is_dir() or not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise BadInput(f"--report {path}: a file can't be written there")
        is_own = partial(formats.is_report, name)
        check_replaceable(path, "a report", is_own, "give --report another name")


def show_and_report(
    results: Results, output_format: str, folder: Path, reports: Sequence[Path], metrics: bool
) -> None:
    """Write the report files, then print the results.

    The files come first, since printing can fail or block. If one file can't be written, the others
    still are.
    """
    problems = []
    with signals.ignored():
        for path in reports:
            text = formats.render(formats.of_file(path), results, folder, metrics=metrics)
            try:
                check_reports([path])  # Check again: the file may have appeared during the run.
                write_atomically(Path(os.path.realpath(path)), text)
            except BadInput as error:
                problems.append(str(error))
            except OSError as error:
                problems.append(f"can't write {path}: {error.strerror}")
    show(results, output_format, folder, metrics=metrics)
    if problems:
        raise HarnessError("\n".join(problems))
