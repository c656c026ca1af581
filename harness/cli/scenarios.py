"""The commands that help to write a scenario: `init` and `schema`."""

import json
import shlex
from pathlib import Path

import click

from harness.cli import options
from harness.core.errors import BadInput


@click.command()
@click.argument("path", default="scenario.yaml", type=options.PATH)
@click.option(
    "--from",
    "source",
    default="starter",
    metavar="NAME",
    help="Copy a ready scenario, such as tacotron_lstm.",
)
@options.output_format
def init(path: Path, source: str, output_format: str) -> None:
    """Write a scenario to start from (scenario.yaml)."""
    from harness.core.files import bundled, is_vacant
    from harness.core.text import likely_fix

    ready = {file.stem: file for file in sorted(bundled("scenarios").glob("*.yaml"))}
    if source not in ready:
        raise BadInput(f"no ready scenario is named `{source}`; {likely_fix(source, ready)}")
    if path.is_dir():
        path /= "scenario.yaml"
    if not is_vacant(path):
        raise BadInput(f"{path} exists, and was left as it is; name another file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ready[source].read_bytes())
    except OSError as error:
        raise BadInput(f"can't write {path}: {error.strerror}") from error
    if output_format == "json":
        click.echo(json.dumps({"schema": 1, "kind": "init", "path": str(path)}))
    else:
        click.echo(f"Wrote {path}. Edit it, then: harness run {shlex.quote(str(path))}")


@click.command()
@click.option(
    "--format",
    type=click.Choice(["json"], case_sensitive=False),
    default="json",
    expose_value=False,
    help="JSON is the only format.",
)
def schema() -> None:
    """Print the JSON Schema of a scenario, for editors.

    Save it as scenario.schema.json, and start each scenario beside it with:

    \b
      # yaml-language-server: $schema=scenario.schema.json
    """
    from harness.scenario import json_schema

    click.echo(json_schema.text(), nl=False)
