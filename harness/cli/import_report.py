from pathlib import Path

import click

from harness.cli import options
from harness.cli.diagnose import announce, report_argument


@click.command("import")
@report_argument
@click.option(
    "--out",
    type=options.PATH,
    default="scenario.yaml",
    show_default=True,
    metavar="SCENARIO",
    help="The file to write.",
)
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@options.output_format
def import_report(report: str, out: Path, force: bool, output_format: str) -> None:
    """Write a scenario from a pasted bug report.

    REPORT is a file of its text, or - for standard input. Nothing is run or fetched.
    """
    from harness.api import diagnosing
    from harness.cli import output
    from harness.reports import diagnosis

    announce(report)
    imported = diagnosing.import_report(report, out, force=force)
    text = diagnosis.render_imported(imported, out, colour=output.in_colour())
    output.show_text_or_json(output_format, text, diagnosis.imported_as_json(imported, out))
