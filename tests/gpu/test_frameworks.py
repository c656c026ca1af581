"""TensorFlow, JAX, nnabla and conda-forge's torch, on a real GPU."""

import pytest

from tests.support.needs import newest, x86_64_only

pytestmark = [pytest.mark.gpu, x86_64_only]

TENSORFLOW = """
    import tensorflow as tf
    with tf.device("/{}:0"):
        print(tf.nn.conv2d(tf.ones((1, 8, 8, 8)), tf.ones((3, 3, 8, 8)), 1, "SAME").numpy().sum())
"""
JAX = """
    import jax
    with jax.default_device(jax.devices("{}")[0]):
        print((jax.numpy.ones((8, 8)) @ jax.numpy.ones((8, 8))).sum())
"""
NNABLA = """
    import nnabla, nnabla.ext_utils, nnabla.parametric_functions as layers
    nnabla.set_default_context(nnabla.ext_utils.get_extension_context("cudnn"))
    layers.convolution(nnabla.Variable((2, 8, 8)), 8, (3,)).forward()
"""
TORCH = "import torch; torch.nn.Conv2d(8, 8, 3).cuda()(torch.ones(1, 8, 8, 8).cuda()).cpu()"


@pytest.mark.parametrize(
    ("matrix", "snippet", "verdict"),
    [
        ({"tensorflow": "2.17.1"}, TENSORFLOW.format("GPU"), "passed"),
        ({"tensorflow": "2.17.1"}, TENSORFLOW.format("CPU"), "error"),
        ({"jax": "0.4.35"}, JAX.format("gpu"), "passed"),
        ({"jax": "0.4.35"}, JAX.format("cpu"), "error"),
        ({"nnabla": "1.39.0"}, NNABLA, "passed"),
        ({"torch": "2.3.1", "channel": "conda-forge"}, TORCH, "passed"),
    ],
    ids=["tensorflow", "tensorflow-on-cpu", "jax", "jax-on-cpu", "nnabla", "conda-forge"],
)
def test_only_work_on_the_gpu_passes(
    cli, real_gpu, matrix_or_torch, record_property, matrix, snippet, verdict
):
    if newest(real_gpu) >= 10:
        pytest.skip("these stacks predate this GPU")
    cell = cli.run(snippet, device="gpu", matrix=matrix_or_torch(matrix), timeout=600).cell
    record_property("result", f"{cell['verdict']} {cell['reason']}")
    assert cell["verdict"] == verdict, cell["reason"]
