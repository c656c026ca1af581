"""The driver as an axis. No cell can choose it: a host has it, or the user installs it. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness import versions
from harness.bisection import candidates
from harness.catalog import drivers as catalog
from harness.errors import Unavailable
from harness.hosts import placement
from harness.model import Axes, Gpu, Host


class Waiting(Exception):
    """The search goes on once this driver is installed."""

    def __init__(self, driver: str) -> None:
        super().__init__(driver)
        self.driver = driver


@dataclass(frozen=True)
class Drivers:
    installed: tuple[str, ...]
    tried: tuple[str, ...]  # before a reboot
    gpu: Gpu | None  # that a driver which the user installs must run

    def exact(self, written: str, cuda: str | None) -> str:
        """Any release of a series will do, so it is one that is at hand, or else the newest."""
        if written in catalog.releases():
            return written
        at_hand = [d for d in (*self.tried, *self.installed) if versions.fits(written, d)]
        usable = [d for d in self.usable(cuda) if versions.fits(written, d)]
        return next(iter([*at_hand, *reversed(usable)]), written)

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

    def refusal(self, driver: str, cuda: str | None) -> str | None:
        """One that was seen to drive the GPU is asked itself, when a cell runs on it."""
        if driver in (*self.installed, *self.tried):
            return None
        name, capability = (self.gpu.name, self.gpu.capability) if self.gpu else (None, None)
        return catalog.refusal(driver, name, capability, cuda)


def like_machines(hosts: Sequence[Host], ends: Sequence[Axes]) -> list[Axes]:
    """The axes that keep a search to hosts of one kind, so that only what it changes differs."""
    kinds = [{"driver": host.driver, "gpu": model} for host in hosts for model in host.models]
    facts = [
        fact
        for fact in ("driver", "gpu")
        if fact not in ends[0] and len({kind[fact] for kind in kinds}) > 1
    ]
    pins = {tuple((fact, kind[fact]) for fact in facts if kind[fact]) for kind in kinds}
    found = [dict(pin) for pin in sorted(pins)]
    return [pin for pin in found if all(_is_met(hosts, {**e, **pin}) for e in ends)] or [{}]


def _is_met(hosts: Sequence[Host], cell: Axes) -> bool:
    for host in hosts:
        try:
            return bool(placement.place(host, cell, None))
        except Unavailable:
            continue
    return False
