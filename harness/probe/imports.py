"""Learns of imports as the code makes them, so that the probe imports nothing on its behalf."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


class ImportWatcher:
    """A finder that finds nothing itself: it passes on what the others find."""

    def __init__(self) -> None:
        self._listeners: "dict[str, Callable[[Any], None]]" = {}
        sys.meta_path.insert(0, self)

    def tell_origin(self, name: str, report: "Callable[[str, str], None]") -> None:
        self._listeners[name] = lambda spec: report(name, spec.origin)

    def patch_after(self, name: str, patch: "Callable[[Any], None]") -> None:
        """For a module of the standard library."""

        def listen(spec: "Any") -> None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: "Any") -> None:
                execute(module)
                patch(module)

            if spec.origin.startswith(os.path.dirname(os.__file__)):
                spec.loader.exec_module = execute_and_patch

        if name in sys.modules:
            patch(sys.modules[name])
        else:
            self._listeners[name] = listen

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Any":
        if name not in self._listeners:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.has_location:
            self._listeners[name](spec)
        return spec
