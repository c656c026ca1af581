"""Lists the GPU kernels of the imported framework, and of its cuDNN and cuBLAS."""

import glob
import os
import sys

from .. import loaded
from . import formats, owners, search
from .span import Damaged

# The NVIDIA libraries that nearly all code calls, and that decide whether a GPU is supported.
_CORE_NVIDIA_LIBRARIES = ("libcudnn", "libcublas")


def kernels(framework: str) -> "list[dict[str, object]]":
    """Return rows of target counts for the libraries of the framework, cuDNN and cuBLAS.

    Return [] if a library of the framework can't be read, since a partial list would mislead.
    """
    read = []
    for library in map(owners.Library, search.each_once(_candidates(framework))):
        if library.framework == framework or os.path.basename(library.path).startswith(
            _CORE_NVIDIA_LIBRARIES
        ):
            try:
                with open(library.path, "rb", buffering=0) as file:
                    _disable_readahead(file.fileno())
                    contents = formats.read(file, library.mark)
            except (OSError, Damaged):
                if library.framework:
                    return []
                continue
            if contents:
                # Under conda the libraries are in two places, but belong to one build.
                library.environment = ""
                read.append((library, contents))
    return owners.rows(read)


def _disable_readahead(descriptor: int) -> None:
    """Turn off read-ahead for a file.

    Headers lie all over a library, so reading ahead would fetch gigabytes from a cold disk.
    """
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)


def _candidates(framework: str) -> "list[str]":
    """Return the shared libraries that are loaded, and those that may be loaded on first use."""
    found = list(loaded.shared_objects())
    for folder, name in map(os.path.split, loaded.nvidia_libraries()):
        if name.startswith("libcudnn.so."):
            parts = "libcudnn_*" + name[len("libcudnn") :]
            found += glob.glob(os.path.join(glob.escape(folder), parts))
    module = getattr(sys.modules.get(framework), "__file__", None)
    packages = os.path.dirname(os.path.dirname(module or ""))
    for name in os.listdir(packages) if os.path.isdir(packages) else []:
        if name == "nvidia" or owners.framework_in(name) == framework:
            found += search.files_in(os.path.join(packages, name), _is_shared, lambda *_: None)
    return [path for path in found if _is_shared(os.path.basename(path))]


def _is_shared(name: str) -> bool:
    return ".so" in name and formats.may_be_binary(name)
