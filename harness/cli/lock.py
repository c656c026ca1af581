from pathlib import Path

import click

from harness.cli import options


@click.command()
@click.argument("scenarios", nargs=-1, required=True, metavar="SCENARIO...", type=options.PATH)
@click.option("--upgrade", is_flag=True, help="Resolve every stack afresh.")
@click.option(
    "--out",
    metavar="FILE",
    type=options.PATH,
    help="Where to write.  [default: NAME.lock.json, beside the scenario]",
)
@options.output_format
@options.verbose
@options.settings(*options.FOR_RESOLVING)
def lock(
    scenarios: tuple[Path, ...],
    upgrade: bool,
    out: Path | None,
    output_format: str,
    **settings: str | None,
) -> None:
    """Write down every file of every stack, so that later runs get the same.

    Stacks that the lock file has already stay as they are.
    """
    from harness.api import locking
    from harness.cli import output
    from harness.reports import results_json, table

    context = options.context_of(settings)
    results, files = locking.lock(context, scenarios, out, upgrade=upgrade)
    text = table.render(results, colour=output.in_colour())
    document = results_json.with_keys(results, files=list(map(str, files)))
    output.show_text_or_json(output_format, text, document)
    for file in files:
        context.progress.say(f"Wrote {file}")
    output.exit_as_gated(results)
