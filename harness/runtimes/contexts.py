"""Writes the build contexts of `render`, without overwriting files that the user has edited."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from harness.core.errors import BadInput
from harness.core.file_sets import Files, write_folder
from harness.core.files import check_replaceable, sha256_of, write_atomically
from harness.core.serialization import read_cached

_RECORD = ".harness-render.json"  # the SHA-256 of each file, as it was written
_FIX = "move or delete it, or choose another --out"


def write(contexts: Mapping[Path, Files]) -> None:
    """Write each folder's files. Raise before writing any if an edited file would be replaced."""
    hashes = {folder: _hashes(files) for folder, files in contexts.items()}
    for folder, new in hashes.items():
        old = read_cached(folder / _RECORD, dict[str, str]) or {}
        for name in new:
            _check_unedited(folder / name, {new[name], old.get(name)})
    for folder, files in contexts.items():
        try:
            write_folder(folder, files)
            write_atomically(folder / _RECORD, json.dumps(hashes[folder]))
        except OSError as error:
            raise BadInput(f"can't write to {folder}: {error.strerror}") from error


def _check_unedited(file: Path, known: set[str | None]) -> None:
    check_replaceable(file, "an unedited output", lambda _: sha256_of(file) in known, _FIX)


def _hashes(files: Files) -> dict[str, str]:
    return {
        name: hashlib.sha256(source).hexdigest() if isinstance(source, bytes) else sha256_of(source)
        for name, source in files.items()
        if isinstance(source, bytes) or not source.is_dir()
    }
