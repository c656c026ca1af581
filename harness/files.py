"""Naming files, and writing them so that an interruption never leaves half of one."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from harness.errors import HarnessError

PACKAGE_DIR = Path(__file__).parent


def bundled(folder: str) -> Path:
    """`images` or `scenarios`: inside an installed package, beside it in a checkout."""
    installed = PACKAGE_DIR / "bundled" / folder
    return installed if installed.is_dir() else PACKAGE_DIR.parent / folder


def local_path(address: str) -> str:
    """Of a `file:` address."""
    from urllib.request import url2pathname  # late, since it brings all of HTTP and TLS

    return url2pathname(urlsplit(address).path)


def digest(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def sha256_of(path: Path) -> str:
    content = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                content.update(block)
    except OSError as error:
        raise HarnessError(f"can't read {path}: {error.strerror}") from error
    return content.hexdigest()


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_text(text, encoding="utf-8", errors="replace")
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
