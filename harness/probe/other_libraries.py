"""Watches for GPU work that is not the framework's: that of CuPy, Numba, PyCUDA or an extension.

Neither these libraries nor the driver count their work. So this module can only tell whether a
library that can do GPU work is loaded, and report a context before such a library destroys it.
"""

import os
import sys

from . import loaded
from .imports import ImportWatcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# Prefixes of the names of CUDA's functions.
_WORK_FUNCTIONS = ("cuLaunch", "cudaLaunch", "cuMemAlloc", "cudaMalloc")
_CONTEXT_END_FUNCTIONS = ("cuCtxPop", "cuCtxDestroy", "cuDevicePrimaryCtxReset", "cudaDeviceReset")
# TensorRT leaves those calls to a library of NVIDIA's.
_IN_A_BINARY = (*(name.encode() for name in _WORK_FUNCTIONS), b"libnvinfer")
# These work on torch's tensors, which torch counts.
_PART_OF_TORCH = ("torch", "torchaudio", "torchvision", "triton")


class OtherLibraries:
    def __init__(self, imports: ImportWatcher, report: "Callable[[], None]") -> None:
        """Watch the code's imports for libraries that can use a GPU without the framework.

        The function `report` is called before such a library pops or destroys a CUDA context.
        """
        self.report = report
        self.seen = False
        self.before_torch: "set[str]" = set()
        self.of_torch: "set[str]" = set()  # what importing torch loaded, wherever that lies
        imports.tell_origin("torch", self.note_before_torch)
        imports.after("torch", self.note_after_torch)
        imports.patch_after("ctypes", self.watch_ctypes)
        imports.after("pycuda.driver", self.watch_pycuda)
        imports.after("numba.cuda.cudadrv.driver", self.watch_numba)

    def note_before_torch(self, name: str, path: str) -> None:
        self.before_torch = loaded.shared_objects()

    def note_after_torch(self, torch: "Any") -> None:
        self.of_torch = loaded.shared_objects() - self.before_torch

    def watch_ctypes(self, ctypes: "Any") -> None:
        """Notice which CUDA functions are called through ctypes.

        A `CDLL` caches each function as an attribute just before the function's first call.
        """

        def keep(library: "Any", name: str, value: object) -> None:
            object.__setattr__(library, name, value)
            self.seen = self.seen or name.startswith(_WORK_FUNCTIONS)
            if name.startswith(_CONTEXT_END_FUNCTIONS):
                self.report()

        ctypes.CDLL.__setattr__ = keep

    def watch_pycuda(self, driver: "Any") -> None:
        for name in ("pop", "detach"):
            _call_before(getattr(driver, "Context", None), name, self.report)

    def watch_numba(self, driver: "Any") -> None:
        device = getattr(driver, "Device", None)
        _call_before(device, "get_primary_context", lambda: setattr(self, "seen", True))
        _call_before(device, "reset", self.report)

    def may_have_worked(self) -> bool:
        """Return whether anything but torch could have put work on a GPU.

        This can be slow, since it reads whole libraries.
        """
        self.seen = self.seen or _has_bindings()
        if not self.seen:
            packages = (getattr(sys.modules.get(name), "__path__", ()) for name in _PART_OF_TORCH)
            folders = [os.path.realpath(folder) for each in packages for folder in each]
            own = tuple(folder + end for folder in folders for end in ("/", ".libs/"))
            others = loaded.shared_objects() - self.of_torch - set(loaded.nvidia_libraries())
            self.seen = any(_calls_cuda(path) for path in others if not path.startswith(own))
        return self.seen


def _call_before(owner: "Any", name: str, action: "Callable[[], None]") -> None:
    method = getattr(owner, name, None)
    if method is None:
        return

    def act_and_call(*arguments: "Any", **keywords: "Any") -> "Any":
        action()
        return method(*arguments, **keywords)

    is_static = isinstance(vars(owner).get(name), staticmethod)
    setattr(owner, name, staticmethod(act_and_call) if is_static else act_and_call)


def _has_bindings() -> bool:
    """Return whether code other than torch imported NVIDIA's `cuda` package, as new torch does."""
    return "cuda" in sys.modules and any(
        type(value) is type(sys) and value.__name__.partition(".")[0] == "cuda"
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in (*_PART_OF_TORCH, "cuda") and type(module) is type(sys)
        for value in list(vars(module).values())
    )


def _calls_cuda(path: str) -> bool:
    overlap = b""
    try:
        with open(path, "rb") as file:
            for block in iter(lambda: file.read(1 << 22), b""):
                text = overlap + block
                if any(name in text for name in _IN_A_BINARY):
                    return True
                overlap = block[-32:]
    except OSError:
        return False
    return False
