"""The axes that limit which hosts may run a cell."""

import re

from harness.catalog.gpus import is_known, is_named
from harness.core import versions
from harness.core.errors import Unavailable
from harness.core.model.host import Gpu, HostFacts
from harness.scenario.axes.base import Axis, VersionAxis


class Driver(VersionAxis):
    description = "The NVIDIA driver that a machine must have, such as 550."
    is_of_the_host = True

    def fitting(self, value: str, host: HostFacts, gpus: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
        if host.driver and versions.fits(value, host.driver):
            return gpus
        has = f"has {host.driver}" if host.driver else "doesn't say which it has"
        raise Unavailable(f"it asks for driver {value}, and {host.name or 'this machine'} {has}")


class GpuModel(Axis):
    description = "The GPU that a machine must have, such as H100."
    is_of_the_host = True

    def parse(self, text: str) -> str:
        if not re.search(r"[A-Za-z0-9]", text):
            raise ValueError("`gpu` needs a model's name, such as H100")
        return text

    def matches(self, wanted: str, actual: str) -> bool:
        return wanted.lower() == actual.lower()

    def fitting(self, value: str, host: HostFacts, gpus: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
        if found := tuple(gpu for gpu in gpus if is_named(value, gpu.name)):
            return found
        here, names = host.name or "this machine", ", ".join(dict.fromkeys(g.name for g in gpus))
        hint = "" if is_known(value) else "; the catalog knows no GPU of that name either"
        raise Unavailable(f"it asks for the GPU {value}, and {here} has {names}{hint}")
