"""Opens a shell, or runs one command, in a cell's environment instead of the cell's code."""

import contextlib
import shlex
from collections.abc import Callable, Sequence

from harness.core.errors import BadInput, HarnessError, Impossible, Unavailable
from harness.core.model.scenario import Cell
from harness.core.text import axes_text, last_lines, one_line
from harness.running.planning import Refused
from harness.running.prepared_cell import PreparedCell
from harness.running.session import Session

_SHELL = ("sh", "-c", 'exec "$(command -v bash || echo sh)"')
_LOG_LINES = 30
_SECONDS = 4 * 3600  # the time limit that a shell requests from Slurm


def single_cell(cells: Sequence[Cell]) -> Cell:
    """Return the only cell. If there are several, raise `BadInput` with flags that choose one."""
    if len(cells) == 1:
        return cells[0]
    # The cell with most axes, since --only can't name an axis that a cell lacks.
    example = max(cells, key=lambda cell: len(cell.axes)).axes
    flags = [
        f"--only {shlex.quote(axis + '=' + ('null' if value is None else value))}"
        for axis, value in example.items()
        if any(cell.axes.get(axis, "") != value for cell in cells)
    ]
    raise BadInput(
        f"a shell opens in one cell, and there are {len(cells):,}; choose one, as with\n"
        f"  {' '.join(flags)}"
    )


def open_in(session: Session, cell: Cell, command: Sequence[str]) -> int:
    say = session.context.progress.say
    [plan] = session.plan([cell])
    with contextlib.ExitStack() as held:
        try:
            if isinstance(plan, Refused):
                raise plan.error
            prepared = held.enter_context(session.lease(plan, _SECONDS))
        except (Impossible, Unavailable, HarnessError) as error:
            if log := getattr(error, "log", ""):
                say(last_lines(log, _LOG_LINES))
            raise HarnessError(f"{axes_text(cell.axes)}: {error}") from error
        _introduce(prepared, say, is_interactive=not command)
        return session.attach(prepared, command or _SHELL)


def _introduce(prepared: PreparedCell, say: Callable[[str], None], *, is_interactive: bool) -> None:
    device = (
        "the CPU, for lack of a GPU" if prepared.is_control else f"the {prepared.device.upper()}"
    )
    say(f"{prepared.plan.stack.label}, on {device}.")
    if prepared.build and prepared.build.exit_code != 0:
        say(last_lines(prepared.build.output, _LOG_LINES))
        say("The build failed, so this is the project without it.")
    if is_interactive:
        say(f"The cell runs: {one_line(shlex.join(prepared.plan.cell.command), 1000)}")
        say("This folder is a copy, and is gone after `exit`.")
