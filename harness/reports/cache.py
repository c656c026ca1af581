"""Formats the output of `harness cache`."""

import time
from datetime import datetime, timezone
from typing import Any

from harness.cache.entries import Contents, Entry, Pruned, own_sizes, total
from harness.core.quantities import age_text
from harness.core.text import printable, size
from harness.reports.grid import aligned


def contents_text(contents: Contents) -> str:
    entries = contents.entries
    rows = [
        (_age(entry), contents.labels[entry.storage], size(entry.size), size(own), entry.title)
        for entry, own in zip(entries, own_sizes(entries), strict=True)
    ]
    lines = aligned([("last used", "in", "size", "unshared", "what"), *rows], right=(2, 3))
    return "\n".join([*([*lines, ""] if rows else []), *_totals(contents)])


def pruned_text(pruned: Pruned) -> str:
    labels, removals = pruned.left.labels, [each for each in pruned.removals if each.entry.size]
    rows = [(_age(r.entry), labels[r.entry.storage], size(r.size), r.entry.title) for r in removals]
    freed = size(sum(removal.size for removal in removals))
    lines = ["Nothing to remove."]
    if rows:
        lines = aligned([("last used", "in", "frees", "what"), *rows], right=(2,))
        lines += ["", f"This would free {freed}." if pruned.is_dry_run else f"Freed {freed}."]
    lines += [printable(f"Can't remove {problem}") for problem in pruned.problems]
    if busy := [entry for entry in pruned.left.entries if entry.in_use]:
        lines.append(f"A run is using {size(total(busy))}, which stays.")
    return "\n".join([*lines, *([] if pruned.is_dry_run else _totals(pruned.left))])


def _totals(contents: Contents) -> list[str]:
    lines = []
    for storage, label in contents.labels.items():
        held, free = _held(contents, storage), contents.free[storage]
        kept = f"{size(held)} kept" if held else "nothing kept"
        lines.append(
            printable(f"{label}: {kept}" + ("" if free is None else f", {size(free)} free"))
        )
    if any(entry.kind == "unrecorded" for entry in contents.entries):
        lines.append("What this home has no record of goes only with `prune --unrecorded`.")
    if contents.runs_size:
        folder = printable(str(contents.runs_folder))
        lines.append(f"Results are never pruned: {size(contents.runs_size)} in {folder}")
    return lines


def _held(contents: Contents, storage: str) -> int:
    return total(entry for entry in contents.entries if entry.storage == storage)


def _age(entry: Entry) -> str:
    return "in use" if entry.in_use else age_text(time.time() - entry.last_used)


def contents_json(contents: Contents) -> dict[str, Any]:
    entries = contents.entries
    return {
        "entries": [
            _entry_json(entry, contents) | {"bytes": entry.size, "unshared_bytes": own}
            for entry, own in zip(entries, own_sizes(entries), strict=True)
        ],
        "places": [
            {"place": label, "bytes": _held(contents, key), "free_bytes": contents.free[key]}
            for key, label in contents.labels.items()
        ],
        "bytes": total(entries),
        "results_bytes": contents.runs_size,
    }


def pruned_json(pruned: Pruned) -> dict[str, Any]:
    removals = [removal for removal in pruned.removals if removal.entry.size]
    return contents_json(pruned.left) | {
        "dry_run": pruned.is_dry_run,
        "removed": [_entry_json(r.entry, pruned.left) | {"freed_bytes": r.size} for r in removals],
        "freed_bytes": sum(removal.size for removal in removals),
        "problems": list(pruned.problems),
    }


def _entry_json(entry: Entry, contents: Contents) -> dict[str, Any]:
    last_used = datetime.fromtimestamp(entry.last_used, timezone.utc)
    return {
        "kind": entry.kind,
        "title": entry.title,
        "place": contents.labels[entry.storage],
        "last_used": last_used.isoformat(timespec="seconds"),
        "in_use": entry.in_use,
    }
