"""Prunes BuildKit's cache records, which keep the layers of a removed image on disk."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence

from harness.core.engines import Engine

Records = Sequence[Mapping[str, str]]

# A shell no-op. A record quotes its command, so this tells our records from the user's.
MARK = ": cuda-harness"


@contextlib.contextmanager
def pruned_afterwards(engine: Engine) -> Iterator[None]:
    """Prune the build cache of the images that the block removes."""
    before = engine.disk_usage("BuildCache") if engine.name == "docker" else []
    yield
    if before and (ids := unused(before, engine.disk_usage("BuildCache"))):
        engine.ask("builder", "prune", "--force", f"--filter=id=^({'|'.join(ids)})$", timeout=None)


def unused(before: Records, records: Records) -> list[str]:
    """Return the ids of the harness's build cache records that no image or build uses.

    These include the copy steps above and below the harness's commands. `before` and `records` list
    the cache before and after the images were removed.
    """
    parents = {r["ID"]: re.findall(r"\w+", r.get("Parent") or "") for r in records}
    # A layer that a build started from has a separate record, which names no command.
    released = _shared(before) - _shared(records)
    ours = {r["ID"] for r in records if f"-c {MARK} " in r["Description"] or r["ID"] in released}
    copies = {r["ID"] for r in records if " from exec " not in r["Description"]}
    while more := {each for each in copies - ours if ours.intersection(parents[each])}:
        ours |= more
    while more := {parent for each in ours for parent in parents[each] if parent in copies} - ours:
        ours |= more
    return [r["ID"] for r in records if r["ID"] in ours and r["Shared"] == r["InUse"] == "false"]


def _shared(records: Records) -> set[str]:
    return {record["ID"] for record in records if record["Shared"] == "true"}
