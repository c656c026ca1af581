"""Finds the libraries and packages that a process has really loaded."""

import os
import sys

_NVIDIA = ("libcud", "libcub", "libcuf", "libcur", "libcus", "libcupti", "libnv", "libnccl")


def _mapped(pid: str, having: bytes) -> "set[str]":
    try:
        with open("/proc/" + pid + "/maps", "rb") as maps:
            lines = maps.read().splitlines()
    except OSError:
        return set()
    return {os.fsdecode(line[line.find(b"/") :]) for line in lines if having in line}


def shared_objects() -> "set[str]":
    return _mapped("self", b".so")


def nvidia_libraries(pid: str = "self") -> "list[str]":
    names = {path: os.path.basename(path) for path in _mapped(pid, b"/lib")}
    return sorted(
        path
        for path, name in names.items()
        if name.startswith(_NVIDIA) and ".so" in name and not name.startswith("libcurl")
    )


def field(pid: int, file: str, name: str, base: int = 10) -> int:
    """Return the numeric field `name` of /proc/<pid>/<file>, or 0 if it or the process is gone."""
    try:
        with open("/proc/{}/{}".format(pid, file), "rb") as lines:
            values = [line.split()[1] for line in lines if line.startswith(name.encode() + b":")]
    except OSError:
        return 0
    return int(values[0], base) if values else 0


def drivers(libraries: "tuple[str, ...] | list[str]") -> "list[str]":
    return [path for path in libraries if os.path.basename(path).startswith("libcuda.so")]


def driver_named_by(path: str) -> "str | None":
    """Return the driver version in a libcuda's file name, or None if it has none, as in WSL2."""
    version = path.partition("/libcuda.so.")[2]
    return version if len(version) > 3 and all(map(str.isdigit, version.split("."))) else None


def canonical(name: str) -> str:
    return "-".join(filter(None, name.lower().replace(".", "_").replace("-", "_").split("_")))


def names_of(framework: str) -> "tuple[str, ...]":
    """Return the distribution names under which a framework is published."""
    from .frameworks import probe_of

    others = getattr(probe_of(framework), "ALSO_PUBLISHED_AS", ())
    return (framework, framework + "-gpu", framework + "-cpu", *others)


def distributions() -> "dict[str, tuple[str, str]]":
    """Map each installed package to its version and metadata folder. First on the path wins."""
    found: "dict[str, tuple[str, str]]" = {}
    for folder in sys.path:
        try:
            entries = sorted(os.listdir(folder or "."))
        except (OSError, TypeError):
            continue
        for entry in entries:
            stem, extension = os.path.splitext(entry)
            name, _, version = stem.rpartition("-")
            if extension == ".egg-info" and stem.count("-") > 1:
                name, version = stem.split("-")[:2]
            if extension in (".dist-info", ".egg-info") and name:
                found.setdefault(canonical(name), (version, os.path.join(folder, entry)))
    return found


def folder_of(path: str) -> str:
    """Return the folder on the import path that holds a top-level module's file."""
    folder = os.path.dirname(path)
    if os.path.basename(path).startswith("__init__."):
        folder = os.path.dirname(folder)
    return os.path.realpath(folder)


def python() -> "dict[str, str]":
    version = ".".join(map(str, sys.version_info[:3]))
    return {"python": version, "prefix": os.path.realpath(sys.prefix)}
