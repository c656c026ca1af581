"""Reads and writes search.json, which says what a bisection's answers depend on.

The answers themselves are in the journal, under the search's id. The states of other searches in
the same folder are kept beside it, as search.previous.json, search.previous-2.json and so on.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.core.errors import BadInput
from harness.core.files import digest, is_vacant, read_json, write_atomically
from harness.core.model.host import Gpu
from harness.core.model.result import CellResult
from harness.core.serialization import deserialize, serialize
from harness.store import journal
from harness.store.folder import RunFolder

SCHEMA = 2
FILE_NAME = "search.json"
_SET_ASIDE = re.compile(r"search\.previous(?:-([0-9]+))?\.json")


@dataclass(frozen=True)
class SearchState:
    code: str  # a fingerprint of the scenario, on which every answer depends
    id: str = ""  # marks its batches in the journal; searches that share answers share an id
    runtime: str | None = None
    finished: bool = False
    # Whether the user installs each driver that it tries.
    needs_reboots: bool = field(default=False, metadata={"key": "by_hand"})
    gpu: Gpu | None = None  # remembered in case a driver doesn't load
    files: dict[str, str] = field(default_factory=dict)  # a project's stamps, left out of `code`
    batches: tuple[CellResult, ...] = ()  # only in schema 1; `upgraded` moves them to the journal
    question: str | None = None  # identifies the search's two ends, or its axis
    inputs: str | None = None  # one digest of whole mounts, the base image and engine options
    environment: str | None = None  # one digest of all the inherited variables
    # A one-byte digest of each variable: enough to tell which changed, too little to guess a value.
    variables: dict[str, str] = field(default_factory=dict)

    def is_kept(self, resume: bool) -> bool:
        """Return whether a new `bisect` command continues this stored search.

        A finished search is continued only with `resume`, or if the search needed reboots.
        """
        return resume or self.needs_reboots or not self.finished


def has_answers(folder: Path, state: SearchState) -> bool:
    return bool(state.batches) or state.id in journal.read(folder).batches


def upgraded(folder: RunFolder, state: SearchState) -> SearchState:
    """Move the results in a schema 1 search state to the journal, and return the emptied state.

    Calling this again after a kill adds no result twice.
    """
    for batch in state.batches[len(folder.batches(state.id)) :]:
        folder.add(batch, state.id)
    return replace(state, batches=())


def read(folder: Path) -> SearchState | None:
    return None if is_vacant(folder / FILE_NAME) else _read(folder / FILE_NAME)


def _read(path: Path) -> SearchState:
    try:
        document = read_json(path)
        journal.check_schema(path, document["schema"], SCHEMA)
        return deserialize(SearchState, {"id": digest(document)} | document)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadInput(
            f"{path}: damaged, or not the state of a bisection. It was left as it is; "
            "--restart sets it aside"
        ) from error


def write(folder: Path, state: SearchState) -> None:
    document = {"schema": SCHEMA, "kind": "search"} | serialize(state)
    document["by_hand"] = document.pop("needs_reboots")
    write_atomically(folder / FILE_NAME, json.dumps(document) + "\n")


def set_aside(folder: Path) -> None:
    """Rename search.json to the next unused search.previous name."""
    if not is_vacant(folder / FILE_NAME):
        last = max((number for number, _ in _numbered(folder)), default=0)
        name = f"search.previous-{last + 1}.json" if last else "search.previous.json"
        (folder / FILE_NAME).rename(folder / name)


def previous(folder: Path) -> Iterator[SearchState]:
    """Yield the states that were set aside and can be read, the latest first."""
    for _, path in sorted(_numbered(folder), reverse=True):
        with contextlib.suppress(BadInput):
            yield _read(path)


def _numbered(folder: Path) -> Iterator[tuple[int, Path]]:
    for path in folder.iterdir():
        if found := _SET_ASIDE.fullmatch(path.name):
            yield max(int(found[1] or 1), 1), path
