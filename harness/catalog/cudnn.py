"""Lists cuDNN's releases, which can replace one another, and which GPUs they support."""

from functools import cache, lru_cache

from harness.catalog import tables
from harness.core import versions


def package_for(cuda: str) -> str:
    return f"nvidia-cudnn-cu{versions.parse(cuda).major}"


@cache
def wheels() -> dict[str, tuple[str, ...]]:
    return {row["package"]: tuple(row["versions"].split()) for row in tables.rows("cudnn_wheels")}


def is_newer_than_catalog(cudnn: str) -> bool:
    newest = max((v for listed in wheels().values() for v in listed), key=versions.parse)
    return versions.parse(cudnn) > versions.parse(newest)


def can_replace(built_with: str, other: str) -> bool:
    """Return whether a program built with cuDNN `built_with` can load cuDNN `other`.

    That takes the same major version, and the same or a later minor version.
    """
    built, new = versions.parse(built_with), versions.parse(other)
    return built.major == new.major and new.minor >= built.minor


def cannot_load(built_with: str, other: str, mark: str = "") -> str:
    """Return why a build can't load cuDNN `other`, as text to follow the build's name."""
    return (
        f"was built with cuDNN {versions.leading(built_with, 3)}{mark}, and can't load {other}: it "
        "takes the same major version, and the same or a later minor"
    )


def gpu_too_new(cudnn: str, cuda: str | None, capability: str) -> str | None:
    """Return why the GPU is too new for this cuDNN, or None if it isn't known to be.

    cuDNN 9 and later also run on GPUs newer than those they list.
    """
    rows = _rows_of(cudnn, cuda)
    if versions.parse(cudnn).major >= 9 or not rows:
        return None
    row = max(rows, key=lambda row: versions.parse(row["max_cc"]))
    if versions.parse(capability).major <= versions.parse(row["max_cc"]).major:
        return None
    return (
        f"cuDNN {cudnn} supports compute capability up to {row['max_cc']}"
        f"{tables.provenance(row).mark('max_cc')}, and this GPU has {capability}"
    )


def gpu_too_old(cudnn: str, cuda: str | None, capability: str) -> str | None:
    rows = _rows_of(cudnn, cuda)
    row = min(rows, key=lambda row: versions.parse(row["min_cc"]), default=None)
    if row is None or versions.parse(capability) >= versions.parse(row["min_cc"]):
        return None
    return (
        f"cuDNN {cudnn} needs compute capability {row['min_cc']}"
        f"{tables.provenance(row).mark('min_cc')} or later, and this GPU has {capability}"
    )


@lru_cache(maxsize=1024)
def _rows_of(cudnn: str, cuda: str | None) -> list[dict[str, str]]:
    """Return the rows of the support table that cover this cuDNN and CUDA.

    There may be several if `cudnn` is only a series, such as `7`, or if `cuda` is None.
    """
    parts = min(len(versions.parse(cudnn).release), 3)

    def covers(row: dict[str, str]) -> bool:
        first, last = (versions.parse(row[end]).release[:parts] for end in ("first", "last"))
        ours = versions.parse(cudnn).release
        return first <= ours[: len(first)] and ours[: len(last)] <= last

    return [
        row
        for row in filter(covers, tables.rows("cudnn_support"))
        if cuda is None or any(versions.fits(each, cuda) for each in row["cuda"].split())
    ]
