"""Queries and adjusts frameworks for the hook, but only those that the code has imported."""

import os
import sys

from . import frameworks
from .imports import ImportWatcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .other_libraries import OtherLibraries


class FrameworkWatch:
    def __init__(self, write: "Callable[..., None]") -> None:
        self.write = write
        self.name = os.environ.get("HARNESS_PROBE_FRAMEWORK", "")
        self.imported: "dict[str, Any]" = {}
        self.said: "set[str]" = set()

    def install(self, imports: ImportWatcher) -> None:
        if self.name and os.environ.get("HARNESS_PROBE_ADJUSTMENT"):
            imports.after(self.name, self.adjust)

    def watch_gpu_work(self, imports: ImportWatcher, others: "OtherLibraries") -> None:
        self.others = others
        for name in frameworks.FRAMEWORKS:
            if self.name in ("", name):
                imports.after(name, lambda module, name=name: self.keep(name, module))  # type: ignore[misc]

    def keep(self, name: str, module: "Any") -> None:
        if not hasattr(module, "__path__"):
            return  # It is a file of the user's with that name.
        probe = frameworks.probe_of(name)
        if not hasattr(probe, "why_not_on_gpu"):
            return
        self.imported[name] = module
        if hasattr(probe, "watch"):
            probe.watch(module)
        if hasattr(probe, "peak_in_pool"):
            self.write("pool", size=None)  # The process may crash before it can say more.

    def why_not_on_gpu(self, device: int) -> "str | None":
        """Return why a CUDA context on `device` does not prove GPU work, or None if it does."""
        reasons = [self.ask(name, module, device) for name, module in self.imported.items()]
        if not (reasons and all(reasons)):
            return None
        # Much code imports torch for its data loaders, and computes with something else.
        if list(self.imported) == ["torch"] and self.others.may_have_worked():
            return None
        return reasons[0]

    def ask(self, name: str, module: "Any", device: int) -> "str | None":
        try:
            reason: "str | None" = frameworks.probe_of(name).why_not_on_gpu(module, device)
        except Exception as error:
            return "{} could not say whether it used the GPU ({!r})".format(name, error)
        return reason

    def note_pool_use(self, has_context: bool) -> None:
        """Report the peak bytes in use in a framework's GPU memory pool, or None for unknown.

        `memory.Watch` needs this, since it sees only the size of the whole pool.
        """
        for name, module in self.imported.items():
            peak_in_pool = getattr(frameworks.probe_of(name), "peak_in_pool", None)
            try:
                if peak_in_pool:
                    self.write("pool", size=peak_in_pool(module) if has_context else 0)
            except Exception:
                continue  # It stays unknown.

    def adjust(self, module: "Any") -> None:
        adjust = getattr(
            frameworks.probe_of(self.name), os.environ["HARNESS_PROBE_ADJUSTMENT"], None
        )
        if adjust and hasattr(module, "__path__"):
            adjust(module, self.changed)

    def changed(self, what: str) -> None:
        if what not in self.said:
            self.said.add(what)
            self.write("adjusted", what=what)

    def settings(self) -> "dict[str, object]":
        """Return the settings that can change results without any bug, such as the CPU count."""
        found: "dict[str, object]" = {"cpus": len(os.sched_getaffinity(0))}
        if "torch" in sys.modules:
            found.update(frameworks.probe_of("torch").settings(sys.modules["torch"]))
        return found
