import sys

import click

from harness.cli import options

report_argument = click.argument("report", type=click.Path(allow_dash=True, readable=False))


def announce(report: str) -> None:
    if report == "-" and sys.stdin and sys.stdin.isatty():
        end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        click.echo(f"Paste the report, then press {end} on a line of its own.", err=True)


@click.command()
@report_argument
@options.output_format
def diagnose(report: str, output_format: str) -> None:
    """Read a pasted bug report, and name the cause.

    REPORT is a file of its text, or - for standard input. Nothing is run or fetched.
    """
    from harness.api import diagnosing
    from harness.cli import output
    from harness.reports import diagnosis

    announce(report)
    found = diagnosing.diagnose(report)
    text = diagnosis.render(found, colour=output.in_colour())
    output.show_text_or_json(output_format, text, diagnosis.as_json(found))
