"""cuDNN's releases, and which of them can take another's place."""

from functools import cache

from harness import versions
from harness.catalog import tables


def package_for(cuda: str) -> str:
    return f"nvidia-cudnn-cu{versions.parse(cuda).major}"


@cache
def wheels() -> dict[str, tuple[str, ...]]:
    return {row["package"]: tuple(row["versions"].split()) for row in tables.rows("cudnn_wheels")}


def is_newer_than_catalog(cudnn: str) -> bool:
    newest = max((v for listed in wheels().values() for v in listed), key=versions.parse)
    return versions.parse(cudnn) > versions.parse(newest)


def can_replace(built_with: str, other: str) -> bool:
    """A program built with x.y loads x.z, for z from y up."""
    built, new = versions.parse(built_with), versions.parse(other)
    return built.major == new.major and new.minor >= built.minor


def cannot_load(built_with: str, other: str, mark: str = "") -> str:
    """The end of a sentence about a build."""
    return (
        f"was built with cuDNN {versions.leading(built_with, 3)}{mark}, and can't load {other}: it "
        "takes the same major version, and the same or a later minor"
    )


def gpu_too_new(cudnn: str, cuda: str, capability: str) -> str | None:
    """Why this cuDNN may fail on such a GPU. From cuDNN 9 it also runs on later ones."""
    if versions.parse(cudnn).major >= 9:
        return None
    for row in _support():
        covers = versions.fits(row["last"], cudnn) or versions.fits(
            f">={row['first']},<={row['last']}", cudnn
        )
        if covers and any(versions.fits(each, cuda) for each in row["cuda"].split()):
            if versions.parse(capability).major <= versions.parse(row["max_cc"]).major:
                return None
            return (
                f"cuDNN {cudnn} supports compute capability up to {row['max_cc']}"
                f"{tables.provenance(row).mark('max_cc')}, and this GPU has {capability}"
            )
    return None


@cache
def _support() -> list[dict[str, str]]:
    return tables.rows("cudnn_support")
