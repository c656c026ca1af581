"""The `harness` command. Each subcommand imports the heavy parts only when it runs."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from harness import __version__
from harness.cli import signals, streams
from harness.cli.completion import attach
from harness.core.errors import BadInput, ExitCode, HarnessError

# Each is a module of this package, with a command of the same name.
_COMMANDS = (
    *("bisect", "build", "cache", "completion", "diagnose", "doctor", "export", "import_report"),
    *("init", "inspect", "lock", "plan", "render", "report", "run", "schema", "shell", "triage"),
)


class _Harness(click.Group):
    def main(self, *arguments: Any, **keywords: Any) -> Any:
        # Run the garbage collector less often, since most objects belong to modules and stay alive.
        gc.set_threshold(25_000)
        atexit.register(gc.freeze)
        streams.survive_closing()
        return super().main(*arguments, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        signals.interrupt_once()
        try:
            return super().invoke(ctx)
        except BadInput as error:
            message, code = str(error), ExitCode.BAD_INPUT
        except click.exceptions.Exit:
            raise
        except click.ClickException as error:
            # click's message quotes the user's input, so it must be scrubbed like the others.
            shown = io.StringIO()
            error.show(shown)
            message, code = shown.getvalue().rstrip(), ExitCode(error.exit_code)
        except (HarnessError, OSError) as error:
            message, code = f"error: {error}", ExitCode.INCOMPLETE
        except KeyboardInterrupt:
            message, code = "Interrupted.", ExitCode.INTERRUPTED
        except Exception:
            import traceback

            # Python's own exit code, 1, would read as a broken expectation.
            message, code = traceback.format_exc(), ExitCode.INCOMPLETE
        from harness.core.secrets import scrub
        from harness.core.text import inert, printable  # late, for `--help`

        click.echo(inert(printable(scrub(message))), err=True)
        sys.exit(code)


@click.group(
    cls=_Harness,
    commands=[getattr(import_module(f"harness.cli.{name}"), name) for name in _COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="harness")
def main() -> None:
    """Run a snippet across CUDA stacks and see which ones reproduce a failure."""


attach(main)
