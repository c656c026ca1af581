"""The registry of frameworks, and the probe's code for each of them.

Each name in `FRAMEWORKS` has a module here and one in `stacks/frameworks`. A module here imports
its framework only inside functions. It has `describe()`, which returns fields of the stack's
`Description`, and `warm_up()`, which does a little work on the GPU. The optional functions take
the imported framework:

    settings(module)                returns settings that can change results without any bug
    watch(module)                   runs right after the import, if it has `why_not_on_gpu`
    why_not_on_gpu(module, device)  returns why a context on that CUDA device proves no GPU work
    peak_in_pool(module)            returns peak bytes in use, if GPU memory is reserved as a pool
    to_cpu(module, changed)         sends work that names a GPU to the CPU
    without_cudnn(module, changed)  turns cuDNN off

A query must not initialise the framework's devices. The optional constants are:

    FOLDERS    a regex for its folders in site-packages, which by default is its name
    LIBRARIES  a regex for the start of its libraries' names outside those, as in conda's `lib`
    KERNELS    a regex, in bytes, for the start of its own kernels' names
    ALSO_PUBLISHED_AS    its distributions besides NAME, NAME-gpu and NAME-cpu
    FALLS_BACK_SILENTLY  True if it uses the CPU without an error when it can't use the GPU
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FRAMEWORKS = ("torch", "tensorflow", "jax", "nnabla")


def probe_of(name: str) -> "Any":
    module = __name__ + "." + name
    __import__(module)
    return sys.modules[module]
