"""TensorFlow. It opens CUDA's libraries only on finding a GPU, and uses the CPU if any fails."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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


def why_not_on_gpu(tf: "Any") -> "str | None":
    config = getattr(getattr(tf, "config", None), "experimental", None)
    if hasattr(config, "list_logical_devices"):
        gpus = config.list_logical_devices("GPU")  # type: ignore[union-attr]
    else:
        from tensorflow.python.client import device_lib

        gpus = [each for each in device_lib.list_local_devices() if each.device_type == "GPU"]
    if not gpus:
        return "TensorFlow fell back to the CPU: it registered no GPU, and the log says why"
    usage = getattr(config, "get_memory_info", None)  # from 2.5
    if usage and not any(usage("GPU:{}".format(n))["peak"] for n in range(len(gpus))):
        return "TensorFlow put nothing on the GPU"
    return None
