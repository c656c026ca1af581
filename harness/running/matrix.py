"""Runs the cells of a matrix, and checks `expect` rules and coverage against the whole matrix."""

import contextlib
from collections.abc import Sequence

from harness.core.model.result import Results
from harness.core.model.scenario import Cell
from harness.core.text import counted, size
from harness.running import planning
from harness.running.session import Policy, Session
from harness.verdicts.baseline import dropped


def run(
    session: Session, cells: Sequence[Cell], matrix: Sequence[Cell], baseline: Results | None
) -> Results:
    """Run `cells`, which are some or all of `matrix`, and return the results.

    After an interruption, the unfinished cells are listed as pending.
    """
    plans = session.plan(cells)
    whole = planning.WholeMatrix(session.context, session.stack_for, matrix if cells else (), plans)
    whole.check_rules()
    if baseline:
        names = {cell.scenario.name for cell in cells}
        session.compare_with(baseline, dropped(baseline, names, {cell.key for cell in matrix}))
    session.add(plans, whole.with_untested_parts)
    stacks = planning.stacks_of(plans)
    if download_bytes := planning.download_bytes(stacks):
        session.context.progress.say(
            f"{counted(len(stacks), 'stack')}, from {size(download_bytes)} of files; those "
            "already built are reused"
        )
    # After Ctrl-C the results list the pending cells, and the context records the interruption.
    with contextlib.suppress(KeyboardInterrupt):
        session.run(plans, Policy(looks_ahead=True))
        session.amend(whole.with_untested_parts)  # Some prove impossible only once built.
    return session.results()
