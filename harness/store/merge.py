"""Several runs as one."""

from collections.abc import Sequence

from harness.model import CellResult, Results


def merge(runs: Sequence[Results]) -> tuple[Results, list[tuple[CellResult, CellResult]]]:
    """An answer outranks no answer, and then a later run an earlier one.

    Also gives the pairs of answers that disagree.
    """
    if len(runs) == 1:
        return runs[0], []
    cells: dict[tuple[str, str], CellResult] = {}
    conflicts = []
    for cell in (cell for run in runs for cell in run.cells):
        held = cells.setdefault((cell.id, cell.device), cell)
        if _rank(cell) >= _rank(held):
            cells[cell.id, cell.device] = cell
        if _rank(cell) == _rank(held) == 2 and cell.verdict != held.verdict:
            conflicts.append((held, cell))
    done = {cell.id for cell in cells.values()}
    hosts, runtimes = {run.host for run in runs}, {run.runtime for run in runs}
    merged = Results(
        kind="run" if any(run.kind == "run" for run in runs) else "plan",
        cells=tuple(cells.values()),
        scenarios=tuple({each.name: each for run in runs for each in run.scenarios}.values()),
        runtime=runtimes.pop() if len(runtimes) == 1 else None,
        host=hosts.pop() if len(hosts) == 1 else None,
        pending=tuple(dict.fromkeys(id for run in runs for id in run.pending if id not in done)),
        hosts=tuple(dict.fromkeys(host for run in runs for host in run.hosts)),
        locks={id: lock for run in runs for id, lock in run.locks.items()},
    )
    return merged, conflicts


def _rank(cell: CellResult) -> int:
    return 0 if cell.verdict is None else 2 if cell.verdict.is_answer else 1
