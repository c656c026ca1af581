"""The `json` format, which is that of results.json."""

from pathlib import Path

from harness.core.text import inert_json
from harness.reports.signature import head_of
from harness.reports.source import Source
from harness.store import format


def render(source: Source) -> str:
    return inert_json(format.to_json(source.results))


def recognises(path: Path) -> bool:
    return '"schema"' in head_of(path) and format.kind_of(path) in format.KINDS_OF_RESULTS
