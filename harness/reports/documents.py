"""Formats the JSON document of a command that runs no cells."""

import json
from collections.abc import Mapping


def json_document(kind: str, keys: Mapping[str, object]) -> str:
    return json.dumps({"schema": 1, "kind": kind, **keys}, indent=2) + "\n"
