"""The `json` format, which is that of results.json."""

import json
from pathlib import Path

from harness.core.model.result import Results
from harness.core.text import inert_json
from harness.reports.source import Source, head_of
from harness.store import format


def render(source: Source) -> str:
    return inert_json(format.to_json(source.results))


def with_keys(results: Results, **keys: object) -> str:
    """Return the results as JSON text, with the top-level `keys` added or replaced."""
    return inert_json(json.dumps(json.loads(format.to_json(results)) | keys, indent=2)) + "\n"


def recognises(path: Path) -> bool:
    return '"schema"' in head_of(path) and format.kind_of(path) in format.KINDS_OF_RESULTS
