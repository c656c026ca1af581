"""Versions as text: releases (`1.13.1`), series (`1.13`) and ranges (`>=1.4,<1.8`)."""

import re
from collections.abc import Iterable
from functools import lru_cache

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

parse = lru_cache(maxsize=8192)(Version)
_specifiers = lru_cache(maxsize=1024)(SpecifierSet)


def is_version(text: str) -> bool:
    try:
        parse(text)
    except InvalidVersion:
        return False
    return True


def is_range(text: str) -> bool:
    return text.startswith(("<", ">", "=", "!", "~"))


def is_series(text: str) -> bool:
    return re.fullmatch(r"\d+(\.\d+)?", text) is not None


def leading(text: str, parts: int) -> str:
    """`leading("10.0.130", 2)` is `10.0`."""
    return ".".join(map(str, parse(text).release[:parts]))


def fits(wanted: str, actual: str) -> bool:
    """Whether `actual` lies in the range, or begins with the numbers, that `wanted` gives."""
    have = parse(actual)
    if is_range(wanted):
        return _specifiers(wanted).contains(have, prereleases=True)
    want = parse(wanted)
    if want.local and want.local != have.local:
        return False
    if want.is_prerelease or want.is_postrelease:
        return parse(want.public) == parse(have.public)
    padded = have.release + (0,) * len(want.release)
    return padded[: len(want.release)] == want.release and (
        is_series(wanted) or not have.is_prerelease
    )


def select(wanted: str, available: Iterable[str]) -> str | None:
    """The release that `wanted` names: itself, or else the newest final one of its series."""
    fitting = [version for version in available if fits(wanted, version)]
    if not is_series(wanted):
        for version in fitting:
            if parse(version) == parse(wanted):
                return version
    return max((v for v in fitting if not parse(v).is_prerelease), key=parse, default=None)


def in_range(wanted: str, available: Iterable[str]) -> list[str]:
    final = {version for version in available if not parse(version).is_prerelease}
    return sorted((version for version in final if fits(wanted, version)), key=parse)


def distance(one: str, other: str) -> tuple[int, ...]:
    """Sorts versions by how near they are to `one`: the first part that differs counts most."""
    ours, theirs = ((*parse(text).release, 0, 0, 0)[:3] for text in (one, other))
    for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if a != b:
            towards = 1 if b > a else -1
            return (3 - position, abs(a - b), *(towards * rest for rest in theirs[position + 1 :]))
    return (0,)


def nearest(wanted: str, available: Iterable[str]) -> str | None:
    return min(available, key=lambda version: distance(wanted, version), default=None)


def cuda_of_variant(variant: str) -> str | None:
    """`cu118` is CUDA 11.8, and `cu92` is 9.2."""
    match = re.fullmatch(r"cu(\d{1,2})(\d)", variant)
    return f"{match[1]}.{match[2]}" if match else None


def variant_of_cuda(cuda: str) -> str:
    return "cu" + leading(cuda, 2).replace(".", "")
