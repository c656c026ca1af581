"""Releases of NVIDIA's Linux driver, and the GPUs and CUDA versions that each can run."""

import re
from functools import cache

from harness.catalog import tables
from harness.catalog.cuda import driver_needed, toolkit_of
from harness.core import versions
from harness.core.errors import BadInput
from harness.core.text import one_line


@cache
def releases() -> tuple[str, ...]:
    """Return all driver releases in ascending order of version.

    That is not the order of their dates, since branches are maintained side by side.
    """
    return tuple(sorted((row["driver"] for row in tables.rows("drivers")), key=versions.parse))


def find(text: str) -> str:
    """Parse a driver release or branch as people type it, such as `R535`, or raise `BadInput`."""
    typed = one_line(text, 60)
    if found := re.fullmatch(r"[rv]?([1-9][0-9]{2}(\.[0-9]{1,3}){0,2})(\.x+)?", typed.lower()):
        return found[1]
    toolkit = toolkit_of(typed) if re.fullmatch(r"[0-9]{1,2}\.[0-9]", typed) else None
    hint = f". CUDA {toolkit.cuda} came with driver {toolkit.driver}" if toolkit else ""
    raise BadInput(
        f"`{typed}` is not a version of NVIDIA's driver; give one such as 535.104.05, or a branch "
        f"such as 535{hint}"
    )


def refusal(
    driver: str, gpu_name: str | None, capability: str | None, cuda: str | None
) -> str | None:
    """Return why a driver can't run this GPU or CUDA, or None if nothing rules that out.

    A branch, such as 535, is ruled out only if all its releases are.
    """
    if not versions.is_version(driver):
        return None
    name = plain_name(gpu_name or "")
    capability = capability or _gpus("gpus").get(name, {}).get("cc")
    return (
        against_capability(driver, capability)
        or against_model(driver, name)
        or against_cuda(driver, cuda)
    )


def plain_name(name: str) -> str:
    """Return a GPU's name in lower case and without "NVIDIA", which older drivers leave out."""
    return " ".join(name.lower().split()).removeprefix("nvidia ")


@cache
def _gpus(table: str) -> dict[str, dict[str, str]]:
    return {plain_name(row["name"]): row for row in tables.rows(table)}


def _is_older(driver: str, first: str) -> bool:
    """Return whether the driver version `driver` is older than the driver version `first`.

    A branch is older only if all its releases are, so 525 is not older than 525.60.13.
    """
    ours, theirs = versions.parse(driver), versions.parse(first)
    return ours.major < theirs.major if driver.isdigit() else ours < theirs


def against_capability(driver: str, capability: str | None) -> str | None:
    row = tables.row_with("driver_capabilities", "cc", capability)
    if row is None:
        return None
    first, last = tables.known(row["first_branch"]), row["last_branch"]
    gpu, mark = f"compute capability {capability}", tables.provenance(row).mark
    if first and _is_older(driver, first):
        return f"{gpu} needs driver {first}{mark('first_branch')} or newer"
    if last and versions.parse(driver).major > int(last):
        return f"{gpu} needs driver {last}{mark('last_branch')} or older"
    return None


def against_model(driver: str, name: str) -> str | None:
    row = _gpus("driver_gpus").get(plain_name(name))
    if row is None:
        return None
    # A driver sometimes runs a GPU that it does not list, so the messages say only "not listed".
    if _is_older(driver, row["first_driver"]):
        return f"the {row['name']} is not listed before driver {row['first_driver']}"
    # Only a branch stands for several releases: 575.64 does not include 575.64.03.
    branch = {release for release in releases() if release.partition(".")[0] == driver}
    if (branch or {driver}) <= set(row["missing_from"].split()):
        return f"the {row['name']} is not listed by driver {driver}"
    return None


def against_cuda(driver: str, cuda: str | None) -> str | None:
    toolkit = toolkit_of(cuda) if cuda and versions.is_version(cuda) else None
    if toolkit and _is_older(driver, toolkit.minimum_driver):
        return f"CUDA {cuda} needs {driver_needed(toolkit.cuda)}"
    return None
