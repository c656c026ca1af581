"""What is particular to each framework: which builds it has, and what they need."""

from harness.stacks.frameworks.base import Framework
from harness.stacks.frameworks.jax import Jax
from harness.stacks.frameworks.nnabla import Nnabla
from harness.stacks.frameworks.tensorflow import TensorFlow
from harness.stacks.frameworks.torch import Torch

BY_NAME: dict[str, Framework] = {
    framework.name: framework for framework in (Torch(), TensorFlow(), Jax(), Nnabla())
}
