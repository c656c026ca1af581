"""Treats the driver as an axis. A host must have each driver, or the user installs it. No I/O."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from harness.catalog import drivers as catalog
from harness.core import versions
from harness.core.errors import Unavailable
from harness.core.model.axes import HOST_AXES, Axes
from harness.core.model.host import Gpu, HostFacts
from harness.hosts import placement
from harness.investigate.bisect import candidates


class Waiting(Exception):
    """The search is paused until the user installs the driver that is the error's text."""


@dataclass(frozen=True)
class Drivers:
    installed: tuple[str, ...]
    tried: tuple[str, ...]  # drivers that were tested before a reboot
    # The GPU that a user-installed driver must support; None if none will be installed.
    gpu: Gpu | None
    named: tuple[str, ...] = ()  # by the user

    def exact(self, written: str, cuda: str | None, is_skipped: Callable[[Axes], bool]) -> str:
        """Resolve a driver series to a release: a tried or installed one, or else the newest."""
        at_hand = (*self.tried, *self.installed)
        if written in at_hand or (self.gpu and written in catalog.releases()):
            return written
        known = [*at_hand, *(reversed(self.usable(cuda)) if self.gpu else ())]
        fitting = (d for d in known if versions.fits(written, d))
        return next((d for d in fitting if not is_skipped({"driver": d})), written)

    def usable(self, cuda: str | None) -> list[str]:
        known = {*catalog.releases(), *self.installed, *self.tried}
        return sorted((d for d in known if not self.refusal(d, cuda)), key=versions.parse)

    def between(self, good: str, bad: str, cuda: str | None) -> list[str]:
        return candidates.versions_between(good, bad, self.usable(cuda))

    def spread(self, values: Iterable[str], cuda: str | None) -> list[str]:
        found = (
            versions.in_range(value, self.usable(cuda)) if versions.is_range(value) else [value]
            for value in values
        )
        return list(dict.fromkeys(driver for each in found for driver in each))

    def is_installed(self, wanted: str) -> bool:
        if wanted in catalog.releases():
            return wanted in self.installed  # 575.64 is not 575.64.03.
        return any(versions.fits(wanted, driver) for driver in self.installed)

    def is_absent(self, driver: str) -> bool:
        """Return whether only the catalog lists this driver, and no host has it or will get it."""
        return not self.gpu and driver not in (*self.installed, *self.tried, *self.named)

    def is_another(self, wanted: str, actual: str) -> bool:
        """Return whether the driver version `wanted` is a known release, but `actual` is another.

        A driver such as 575.64.03 satisfies a cell that asks for 575.64, but is another release.
        """
        return wanted != actual and wanted in (*self.installed, *catalog.releases())

    def refusal(self, driver: str, cuda: str | None) -> str | None:
        """Return why the catalog says that a driver can't run this GPU and CUDA, or None.

        A driver that is installed, or that this search has run cells on, is never refused here.
        """
        if driver in (*self.installed, *self.tried):
            return None
        name, capability = (self.gpu.name, self.gpu.capability) if self.gpu else (None, None)
        return catalog.refusal(driver, name, capability, cuda)


def like_machines(
    hosts: Sequence[HostFacts], ends: Sequence[Axes], searched: Sequence[str]
) -> list[Axes]:
    """Return, for each kind of host, the `driver` and `gpu` values that pin a search to it.

    Pinning ensures that only the searched axes differ between cells.
    """
    fixed = {axis: value for axis, value in ends[0].items() if axis not in searched}
    kinds = [{"driver": h.driver, "gpu": gpu.name} for h in hosts for gpu in _fitting(h, fixed)]
    facts = [f for f in HOST_AXES if f not in searched and len({kind[f] for kind in kinds}) > 1]
    pins = {tuple((fact, kind[fact]) for fact in facts if kind[fact]) for kind in kinds}
    return [
        pin
        for pin in map(dict, sorted(pins))
        if all(any(_fitting(host, {**end, **pin}) for host in hosts) for end in ends)
    ] or [{}]


def _fitting(host: HostFacts, cell: Axes) -> tuple[Gpu, ...]:
    try:
        return placement.place(host, cell, None)
    except Unavailable:
        return ()
