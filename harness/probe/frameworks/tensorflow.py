"""Probes TensorFlow, which loads CUDA only on finding a GPU, and uses the CPU if that fails."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ALSO_PUBLISHED_AS = ("tf-nightly",)
FALLS_BACK_SILENTLY = True
FOLDERS = r"tensorflow(_core)?"
LIBRARIES = r"libtensorflow(_cc|_framework)?\.|_pywrap_tensorflow"
KERNELS = rb"_ZN(10tensorflow|5Eigen)"

# For each `tf.Session`: its number of GPUs, and whether it renumbered them.
# The number is None if it is unknown, as for a session on a server.
_sessions: "list[tuple[int | None, bool]]" = []


def describe() -> "dict[str, object]":
    import re

    import tensorflow as tf
    from tensorflow.python.platform import build_info

    from .. import cuda_libraries

    found: "dict[str, object]" = {"release": tf.__version__}
    # As `git describe` gives it: v2.17.0-18-g3c92ac03cab.
    described = re.search(r"-g([0-9a-f]+)$", str(getattr(tf, "__git_version__", "")))
    found["commit"] = described and described.group(1)
    if not tf.test.is_built_with_cuda():
        return found
    built = getattr(build_info, "build_info", None) or vars(build_info)
    cuda = built.get("cuda_version") or built.get("cuda_version_number")
    cudnn = built.get("cudnn_version") or built.get("cudnn_version_number")
    found.update(cuda_libraries.load(cuda, cudnn))
    # Its compute_80 is SASS for 8.0 as well as PTX.
    targets = re.findall(r"(?:sm|compute)_(\d+)(\d)", str(built.get("cuda_compute_capabilities")))
    found["sass"] = [".".join(pair) for pair in targets] or None
    return found


def warm_up() -> None:
    import tensorflow as tf

    old = getattr(getattr(tf, "compat", None), "v1", tf)
    with tf.Graph().as_default():
        images = old.random_normal([2, 8, 8, 8])
        convolved = tf.nn.conv2d(images, old.random_normal([3, 3, 8, 8]), [1, 1, 1, 1], "SAME")
        product = tf.matmul(convolved, convolved)
        with old.Session() as session:
            session.run(tf.gradients(product, images))


def watch(tf: "Any") -> None:
    """Patch `tf.Session` to record how many GPUs each session has.

    Listing the GPUs at exit would set them up again, which fails if a session has renumbered them:
    https://github.com/tensorflow/tensorflow/issues/19083
    """
    old = getattr(getattr(tf, "compat", None), "v1", tf)
    if not hasattr(old, "Session"):
        return
    base = old.Session.__base__  # also that of `InteractiveSession`
    start = base.__init__

    def start_and_note(session: "Any", *arguments: "Any", **keywords: "Any") -> None:
        start(session, *arguments, **keywords)
        gpus = None
        if hasattr(session, "list_devices") and not session.sess_str:
            gpus = sum(each.device_type == "GPU" for each in session.list_devices())
        options = getattr(getattr(session, "_config", None), "gpu_options", None)
        _sessions.append((gpus, bool(options and options.visible_device_list)))

    base.__init__ = start_and_note


def _is_eager_started() -> bool:
    names = (each + ".python.eager.context" for each in ("tensorflow", "tensorflow_core"))
    contexts = (getattr(sys.modules.get(name), "_context", None) for name in names)
    return any(getattr(each, "_context_handle", None) is not None for each in contexts)


def _peaks(tf: "Any") -> "list[int] | None":
    """Return the peak bytes in use on each of TensorFlow's GPUs, or None if that is unknown."""
    config: "Any" = getattr(getattr(tf, "config", None), "experimental", None)
    counts = {gpus for gpus, _ in _sessions}
    if _is_eager_started():
        lists = hasattr(config, "list_logical_devices")  # from 1.14
        counts.add(len(config.list_logical_devices("GPU")) if lists else None)
    if counts <= {0}:
        return []
    if not hasattr(config, "get_memory_info"):  # from 2.5
        return None
    # Reading peaks starts eager execution, which is harmless only with the sessions' devices.
    count = len(config.get_visible_devices("GPU"))
    if not _is_eager_started() and (counts != {count} or any(own for _, own in _sessions)):
        return None
    numbers = range(len(config.list_logical_devices("GPU")))
    return [config.get_memory_info("GPU:{}".format(n))["peak"] for n in numbers] or None


def why_not_on_gpu(tf: "Any", device: int) -> "str | None":
    """Return why TensorFlow did no GPU work, or None if it did or may have.

    All GPUs are checked together, since TensorFlow's device numbers need not be CUDA's.
    """
    peaks = _peaks(tf)
    if peaks is None or any(peaks):
        return None
    if not peaks and (_sessions or _is_eager_started()):
        return "TensorFlow fell back to the CPU: it registered no GPU, and the log says why"
    return "TensorFlow put nothing on the GPU"


def peak_in_pool(tf: "Any") -> "int | None":
    peaks = _peaks(tf)
    return None if peaks is None else max(peaks, default=0)
