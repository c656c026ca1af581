"""CUDA toolkits, and the drivers that they need."""

from dataclasses import dataclass
from functools import cache

from harness import versions
from harness.catalog import tables


@dataclass(frozen=True)
class Toolkit:
    cuda: str
    driver: str  # the one that it shipped with
    minimum_driver: str
    newest_capability: str | None  # that it can compile for
    provenance: tables.Provenance


@cache
def toolkits() -> dict[str, Toolkit]:
    return {
        row["cuda"]: Toolkit(
            row["cuda"],
            row["driver"],
            row["minimum_driver"],
            tables.known(row["max_cc"]),
            tables.provenance(row),
        )
        for row in tables.rows("toolkits")
    }


def driver_runs(driver_cuda: str, cuda: str) -> bool:
    """From CUDA 11 a driver runs every toolkit of the major version that it supports."""
    supported, needed = versions.parse(driver_cuda), versions.parse(cuda)
    return supported.major >= needed.major if needed.major >= 11 else supported >= needed


def predates(cuda: str, capability: str) -> bool:
    """Whether nothing built with this CUDA can hold kernels for such a GPU."""
    newest = cuda in toolkits() and toolkits()[cuda].newest_capability
    return bool(newest and versions.parse(newest).major < versions.parse(capability).major)


def devel_image(cuda: str) -> tuple[str, bool] | None:
    """NVIDIA's image with this CUDA's nvcc, and whether Docker Hub still lists it."""
    row = next((row for row in tables.rows("devel_images") if row["cuda"] == cuda), None)
    return (f"nvidia/cuda:{row['tag']}", row["listed"] == "yes") if row else None


def driver_needed(cuda: str) -> str:
    toolkit = toolkits().get(cuda)
    if toolkit is None:
        return "a newer driver"
    return f"driver {toolkit.minimum_driver}{toolkit.provenance.mark('minimum_driver')} or newer"
