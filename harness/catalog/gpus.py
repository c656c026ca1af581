"""GPU models, and the compiled code that runs on them."""

import re
from collections.abc import Iterable
from functools import cache

from harness import versions
from harness.catalog import tables

# These embedded parts run only code compiled for exactly their capability.
_EMBEDDED = ("5.3", "6.2", "7.2", "8.7", "10.1", "11.0")
_BRANDS = ("nvidia", "geforce", "tesla")


@cache
def capabilities() -> dict[str, str]:
    return {row["name"]: row["cc"] for row in tables.rows("gpus")}


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[rg]tx)(?=\d)|(?<=\d)(?=ti\b|super\b)", " ", name.lower())
    return [word for word in re.findall(r"[a-z0-9]+", spaced) if word not in _BRANDS]


def is_named(wanted: str, name: str) -> bool:
    """`H100` names "NVIDIA H100 80GB HBM3". `A10` does not name an A100."""
    asked, actual = _words(wanted), iter(_words(name))
    return bool(asked) and all(word in actual for word in asked)


def is_known(wanted: str) -> bool:
    return any(is_named(wanted, name) for name in capabilities())


def sass_runs_on(sass: Iterable[str], capability: str) -> bool:
    gpu = versions.parse(capability)
    if capability in _EMBEDDED:
        return capability in sass
    return any(target.major == gpu.major and target <= gpu for target in map(versions.parse, sass))


def ptx_runs_on(ptx: Iterable[str], capability: str) -> bool:
    return any(versions.parse(target) <= versions.parse(capability) for target in ptx)
