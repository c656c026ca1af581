"""The hook's dealings with frameworks: it asks, or adjusts, only one that the code has imported."""

import atexit
import os
import sys

from . import frameworks
from .imports import ImportWatcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


class FrameworkWatch:
    def __init__(self, write: "Callable[..., None]", has_context: "Callable[[], bool]") -> None:
        self.write = write
        self.has_context = has_context
        self.name = os.environ.get("HARNESS_PROBE_FRAMEWORK", "")
        self.imported: "dict[str, Any]" = {}
        self.answers: "dict[int, str | None]" = {}  # by process, since a fork copies this
        self.said: "set[str]" = set()

    def install(self, imports: ImportWatcher) -> None:
        for name in frameworks.FALL_BACK_SILENTLY:
            if self.name in ("", name):
                imports.after(name, lambda module, name=name: self.keep(name, module))  # type: ignore[misc]
        if self.name and os.environ.get("HARNESS_PROBE_ADJUSTMENT"):
            imports.after(self.name, self.adjust)

    def keep(self, name: str, module: "Any") -> None:
        if hasattr(module, "__path__"):  # and not a file of the user's with that name
            self.imported[name] = module
            # Before the framework's own exit handlers, which shut its devices down.
            atexit.register(self.why_not_on_gpu)

    def why_not_on_gpu(self) -> "str | None":
        """With no context there is nothing to ask, and asking would make one."""
        if os.getpid() not in self.answers and self.imported and self.has_context():
            reasons = [self.ask(name, module) for name, module in self.imported.items()]
            self.answers[os.getpid()] = reasons[0] if all(reasons) else None
        return self.answers.get(os.getpid())

    def ask(self, name: str, module: "Any") -> "str | None":
        try:
            reason: "str | None" = frameworks.probe_of(name).why_not_on_gpu(module)
        except Exception as error:
            return "{} could not say whether it used the GPU ({!r})".format(name, error)
        return reason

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
        """What changes results with no bug."""
        found: "dict[str, object]" = {"cpus": len(os.sched_getaffinity(0))}
        if "torch" in sys.modules:
            found.update(frameworks.probe_of("torch").settings(sys.modules["torch"]))
        return found
