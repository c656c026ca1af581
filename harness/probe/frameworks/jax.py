"""Probes JAX, which warns and uses the CPU if its CUDA backend can't start."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

FALLS_BACK_SILENTLY = True
FOLDERS = r"jaxlib|jax_plugins|jax_cuda\d+_plugin"
LIBRARIES = r"xla_cuda_plugin\."


def describe() -> "dict[str, object]":
    import glob
    import re

    import jax
    import jaxlib

    from .. import cuda_libraries, loaded

    found: "dict[str, object]" = {"release": jax.__version__}
    found["commit"] = getattr(getattr(jax, "version", None), "_git_hash", None)
    plugins = re.findall(r"\bjax-cuda(\d+)-plugin", " ".join(loaded.distributions()))
    built_in = glob.glob(os.path.join(glob.escape(jaxlib.__path__[0]), "cuda", "*.so"))
    if plugins or built_in:
        found.update(cuda_libraries.load(plugins[-1] if plugins else None, None))
    return found


def warm_up() -> None:
    import jax.numpy as jnp

    (jnp.ones((8, 8)) @ jnp.ones((8, 8))).block_until_ready()


def _gpus(jax: "Any") -> "list[Any] | None":
    """Return JAX's GPUs, or None if it has started no backend, since asking would start one."""
    if not getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", True):
        return None
    return [device for device in jax.local_devices() if device.platform in ("gpu", "cuda")]


def _counts(gpu: "Any") -> "dict[str, int]":
    """Return a GPU's allocator statistics, or {}. Only JAX's default allocator keeps any."""
    return getattr(gpu, "memory_stats", lambda: None)() or {}


def why_not_on_gpu(jax: "Any", device: int) -> "str | None":
    gpus = _gpus(jax)
    if gpus == []:
        return "JAX fell back to the CPU: its CUDA backend did not start, and the log says why"
    here = [gpu for gpu in gpus or () if getattr(gpu, "local_hardware_id", None) in (None, device)]
    if all(_counts(gpu).get("num_allocs") == 0 for gpu in here):
        return "JAX put nothing on the GPU"
    return None


def peak_in_pool(jax: "Any") -> "int | None":
    if os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR", "").lower() == "platform":
        return 0  # That allocator keeps no pool.
    peaks = [_counts(gpu).get("peak_bytes_in_use") for gpu in _gpus(jax) or ()]
    return None if None in peaks else max(filter(None, peaks), default=0)


def to_cpu(jax: "Any", changed: "Callable[[str], None]") -> None:
    def redirected(original: "Any") -> "Any":
        def devices(*arguments: "Any", **keywords: "Any") -> "Any":
            if {"gpu", "cuda"} & {*arguments, keywords.get("backend")}:
                changed('jax.devices("gpu")')
                return original(backend="cpu")
            return original(*arguments, **keywords)

        return devices

    jax.devices, jax.local_devices = redirected(jax.devices), redirected(jax.local_devices)
