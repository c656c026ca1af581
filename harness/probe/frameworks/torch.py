"""torch."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def describe() -> "dict[str, object]":
    import re

    import torch

    from .. import cuda_libraries

    cudnn = torch.backends.cudnn.version() if torch.version.cuda else None
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    built_for = torch.version.cuda and ".".join(torch.version.cuda.split(".")[:2])
    return {
        "release": str(torch.__version__),
        "commit": getattr(torch.version, "git_version", None),
        "nccl": _built_in_nccl(),
        # A build that links CUDA dynamically runs on whichever minor version it finds.
        "cuda": built_for and (cuda_libraries.mapped_cuda() or built_for),
        "cudnn": cuda_libraries.cudnn_version(cudnn) if cudnn else None,
        "sass": flags and [".".join(pair) for pair in re.findall(r"sm_(\d+)(\d)", flags)],
    }


def _built_in_nccl() -> "str | None":
    from .. import cuda_libraries

    try:
        version = __import__("torch.cuda.nccl").cuda.nccl.version()
    except Exception:
        return None  # It was built without.
    if isinstance(version, int):
        return cuda_libraries.nccl_version(version)
    return ".".join(map(str, version[:3])) if version else None


def warm_up() -> None:
    import contextlib

    import torch

    for index in range(torch.cuda.device_count()):
        device = "cuda:{}".format(index)
        layers = [torch.nn.Linear(8, 8), torch.nn.Conv1d(8, 8, 3), torch.nn.LSTM(8, 8)]
        for layer in layers:
            with contextlib.suppress(RuntimeError):
                output = layer.to(device)(torch.randn(2, 8, 8).to(device))
                (output[0] if isinstance(output, tuple) else output).sum().backward()
                torch.cuda.synchronize()


def settings(torch: "Any") -> "dict[str, object]":
    """Threads and TF32. They are read, never set."""
    found = {}
    readers = {
        "threads": "get_num_threads",
        "cudnn_enabled": "_get_cudnn_enabled",
        "tf32_matmul": "_get_cublas_allow_tf32",
        "tf32_cudnn": "_get_cudnn_allow_tf32",
    }
    for name, reader in readers.items():
        try:
            found[name] = getattr(torch._C, reader)()
        except Exception:
            continue
    return found


def without_cudnn(torch: "Any", changed: "Callable[[str], None]") -> None:
    """It stays off, though the code may turn it on."""
    for name in ("_set_cudnn_enabled", "_set_sdp_use_cudnn"):
        if hasattr(torch._C, name):
            getattr(torch._C, name)(False)
            setattr(torch._C, name, lambda enabled: None)
    __import__("torch.backends.cudnn")
    # This property holds the first of those functions itself.
    vars(type(torch.backends.cudnn))["enabled"].setter = lambda enabled: None
    changed("cuDNN")


def to_cpu(torch: "Any", changed: "Callable[[str], None]") -> None:
    from .torch_redirect import Redirect

    Redirect(torch, changed).install()
