"""Decides who owns the kernels in a library: a framework, NVIDIA, or another package."""

import re
from collections import Counter
from typing import Any, FrozenSet, Optional, Pattern, Tuple

from ..frameworks import FRAMEWORKS, probe_of
from .fatbin import Contents, Group

Targets = FrozenSet[Tuple[str, str]]

_NVIDIA_NAMES = (
    "cudnn|cublas|cufft|curand|cusparse|cusolver|cutensor|cupti|cudart|cudadevrt|cufile|nccl|npp|"
    "nvjpeg|nvshmem|nvrtc|nvinfer|nvblas|nvgraph"
)
_NVIDIA = re.compile(r"lib(?:{0}).*\.(?:so|a\Z)|(?:{0}).*\.dll\Z".format(_NVIDIA_NAMES))
_PROBES = {name: probe_of(name) for name in FRAMEWORKS}
_FOLDERS = {name: getattr(probe, "FOLDERS", name) for name, probe in _PROBES.items()}
_NAMES = {name: probe.LIBRARIES for name, probe in _PROBES.items() if hasattr(probe, "LIBRARIES")}
_MARKS = {name: re.compile(p.KERNELS) for name, p in _PROBES.items() if hasattr(p, "KERNELS")}
_ABOVE_PACKAGES = re.compile(r".*(?:(?:site|dist)-packages|\.whl|\.data/(?:pure|plat)lib)/", re.S)


class Library:
    """A library's path, and the package that owns it. Paths have forward slashes.

    `place` is a longer form of `path`, for when the parent folders are needed to tell the owner.
    """

    def __init__(self, path: str, place: str = "") -> None:
        self.path = path
        place = place or path
        self.environment = environment_of(place)
        top, slash, _ = place[len(self.environment) :].partition("/")
        self.owner, self.framework = _owner(top if slash else "", place.rpartition("/")[2])
        self.mark: "Optional[Pattern[bytes]]" = _MARKS.get(self.framework or "")


def environment_of(path: str) -> str:
    """Return the start of `path` up to the site-packages folder or wheel that holds it, or ""."""
    above = _ABOVE_PACKAGES.match(path)
    return above.group() if above else ""


def _owner(top: str, name: str) -> "tuple[str, Optional[str]]":
    if top == "nvidia" or _NVIDIA.match(name):
        return "nvidia", None
    by_name = (framework for framework, names in _NAMES.items() if re.match(names, name))
    framework = framework_in(top) or next(by_name, None)
    return "framework" if framework else "other", framework


def framework_in(folder: str) -> "Optional[str]":
    return next((name for name, each in _FOLDERS.items() if re.fullmatch(each, folder)), None)


def rows(read: "list[tuple[Library, Contents]]") -> "list[dict[str, Any]]":
    """Return a row of target counts for each library that has GPU code.

    Code of others that is linked into a framework's library gets a second row. A framework compiles
    each of its files for all of its targets, so a fat binary that lacks one of those targets was
    compiled by someone else, as a static cuDNN is.
    """
    own = _own_targets(read)
    found = []
    for library, contents in read:
        needed = own.get((library.environment, library.framework), frozenset())
        parts: "dict[str, list[Group]]" = {library.owner: [], "linked": []}
        for targets, group in contents.groups.items():
            parts[library.owner if group.marked or targets >= needed else "linked"].append(group)
        found += [_row(library, owner, groups) for owner, groups in parts.items() if groups]
    return found


def _own_targets(
    read: "list[tuple[Library, Contents]]",
) -> "dict[tuple[str, Optional[str]], Targets]":
    """Return each framework's most common set of targets among its own fat binaries.

    Those are recognised by their kernels' names. zstd hides the names, but builds that use zstd
    link in little other code, so there every fat binary counts.
    """
    votes: "dict[tuple[str, Optional[str]], dict[Targets, tuple[int, int]]]" = {}
    for library, contents in read:
        for targets, group in contents.groups.items() if library.framework else ():
            tally = votes.setdefault((library.environment, library.framework), {})
            marked, count = tally.get(targets, (0, 0))
            tally[targets] = (marked + group.marked, count + group.fat_binaries)
    return {key: max(tally, key=tally.__getitem__) for key, tally in votes.items()}


def _row(library: Library, owner: str, groups: "list[Group]") -> "dict[str, object]":
    entries: "Counter[tuple[str, str]]" = Counter()
    for group in groups:
        entries.update(group.entries)
    row: "dict[str, object]" = {
        "library": library.path,
        "owner": owner,
        "framework": library.framework,
        "compressed": sum(group.compressed for group in groups),
    }
    for kind in ("sass", "ptx"):
        targets = sorted((target for each, target in entries if each == kind), key=in_order)
        row[kind] = {target: entries[kind, target] for target in targets}
    return row


def in_order(target: str) -> "tuple[int, str]":
    major, _, rest = target.partition(".")
    return int(major), rest
