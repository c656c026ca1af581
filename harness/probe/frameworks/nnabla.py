"""Probes nnabla. Its CUDA extension needs a driver to import, so its files are read instead."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

FOLDERS = r"nnabla(_ext)?"
LIBRARIES = r"libnnabla"
KERNELS = rb"_ZN4nbla"


def describe() -> "dict[str, object]":
    import os
    import re

    import nnabla

    from .. import cuda_libraries

    found: "dict[str, object]" = {"release": nnabla.__version__}
    path = os.path.join(os.path.dirname(nnabla.__path__[0]), "nnabla_ext", "cuda", "_version.py")
    if os.path.exists(path):
        with open(path, encoding="utf-8") as file:
            built = dict(re.findall(r"__(cuda|cudnn)_version__ = ['\"]([\d.]+)", file.read()))
        found.update(cuda_libraries.load(built.get("cuda"), built.get("cudnn")))
    return found


def warm_up() -> None:
    import nnabla
    from nnabla import ext_utils, functions, parametric_functions

    nnabla.set_default_context(ext_utils.get_extension_context("cudnn"))
    convolved = parametric_functions.convolution(nnabla.Variable((2, 8, 8)), 8, (3,))
    total = functions.sum(parametric_functions.affine(functions.tanh(convolved), 8))
    total.forward()
    total.backward()


def to_cpu(nnabla: "Any", changed: "Callable[[str], None]") -> None:
    _use_extension("cpu", ("cuda", "cudnn"), changed)


def without_cudnn(nnabla: "Any", changed: "Callable[[str], None]") -> None:
    _use_extension("cuda", ("cudnn",), changed)


def _use_extension(
    name: str, instead_of: "tuple[str, ...]", changed: "Callable[[str], None]"
) -> None:
    from nnabla import ext_utils

    original = ext_utils.import_extension_module

    def import_extension_module(ext_name: str) -> "Any":
        if ext_name in instead_of:
            changed('the "{}" extension'.format(ext_name))
        return original(name if ext_name in instead_of else ext_name)

    ext_utils.import_extension_module = import_extension_module
