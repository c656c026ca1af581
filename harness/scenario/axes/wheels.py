"""Reads a value that names a wheel by its path or its address."""

import os
import re
from pathlib import Path
from urllib.parse import unquote


def is_address(value: str) -> bool:
    return value.lower().startswith(("http://", "https://"))


def wheel_name(value: str) -> str:
    if is_address(value):
        value = unquote(re.split(r"[?#]", value)[0])
    return re.split(r"[/\\]", value)[-1]


def is_wheel(value: str) -> bool:
    return is_address(value) or wheel_name(value).lower().endswith(".whl")


def wheel_location(value: str, folder: Path) -> str:
    """Return a wheel's URL unchanged, or its path made absolute relative to `folder`."""
    if is_address(value):
        return value
    return os.path.abspath(folder / os.path.expanduser(value.replace("\\", "/")))
