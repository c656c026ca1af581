"""A name for all that a cell's answer depends on, so that `--resume` reuses no stale one."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from harness.files import digest, sha256_of, to_plain
from harness.model import Gpu, Scenario
from harness.running.planning import Planned


def of_scenario(scenario: Scenario) -> str:
    return digest(
        scenario.command,
        {name: _content(source) for name, source in scenario.files.items()},
        [to_plain(signature) for signature in scenario.failure],
        dict(scenario.env),
        [scenario.device, scenario.repeat, scenario.timeout],
        [scenario.network, scenario.memory, scenario.shm_size],
    )


def of_cell(
    plans: Sequence[Planned], scenario: str, recipe: str, driver: str | None, gpus: Sequence[Gpu]
) -> str:
    """`plans` are the cell's own and those of its references."""
    cells = [(plan.cell.id, plan.stack.id) for plan in plans]
    return digest(cells, scenario, recipe, driver, sorted(gpu.name for gpu in gpus))


def _content(source: Path | bytes) -> str | None:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    return None if source.is_dir() else sha256_of(source)
