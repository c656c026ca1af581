"""JAX. Where its CUDA backend can't start, it warns and uses the CPU."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def describe() -> "dict[str, object]":
    import glob
    import os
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


def why_not_on_gpu(jax: "Any") -> "str | None":
    gpus = [device for device in jax.local_devices() if device.platform in ("gpu", "cuda")]
    if not gpus:
        return "JAX fell back to the CPU: its CUDA backend did not start, and the log says why"
    # Only its default allocator counts what it gives out.
    counts = [getattr(gpu, "memory_stats", lambda: None)() or {} for gpu in gpus]
    if all(each.get("num_allocs") == 0 for each in counts):
        return "JAX put nothing on the GPU"
    return None


def to_cpu(jax: "Any", changed: "Callable[[str], None]") -> None:
    def redirected(original: "Any") -> "Any":
        def devices(*arguments: "Any", **keywords: "Any") -> "Any":
            if {"gpu", "cuda"} & {*arguments, keywords.get("backend")}:
                changed('jax.devices("gpu")')
                return original(backend="cpu")
            return original(*arguments, **keywords)

        return devices

    jax.devices, jax.local_devices = redirected(jax.devices), redirected(jax.local_devices)
