"""What the probe knows of each framework. A module is imported only after its framework.

Each has `describe` and `warm_up`. These take the imported framework, and are optional:

    settings(module)               what changes results with no bug
    why_not_on_gpu(module)         for one that opens a GPU and may still work on the CPU
    to_cpu(module, changed)        sends work that names a GPU to the CPU
    without_cudnn(module, changed)
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FALL_BACK_SILENTLY = ("tensorflow", "jax")


def probe_of(name: str) -> "Any":
    module = __name__ + "." + name
    __import__(module)
    return sys.modules[module]
