# The reporter had CUDA 11.0, cuDNN 8.1.0 and Python 3.6.8, and named neither nnabla's version nor
# the GPU. 1.25.0 is the last release for Python 3.6, and was built with cuDNN 8.0. The `cuda`
# extension does the same work without cuDNN, and `batch` tests memory. There is no `expect`, since
# this has not yet been run on a GPU.
name: nvcnet-tanh-backward
description: Backward pass of a gated residual block of NVC-Net
report: https://github.com/sony/ai-research-code/issues/48

snippet: |
  import os

  import nnabla as nn
  import nnabla.functions as F
  import nnabla.parametric_functions as PF
  import numpy as np
  from nnabla.ext_utils import get_extension_context

  on_gpu = os.environ.get("HARNESS_DEVICE", "cuda") == "cuda"
  extension = os.environ.get("HARNESS_PARAM_EXTENSION", "cudnn") if on_gpu else "cpu"
  batch = int(os.environ.get("HARNESS_PARAM_BATCH", "8"))
  nn.set_default_context(get_extension_context(extension))

  CHANNELS, LENGTH, DILATION = 256, 1024, 27

  samples = np.random.RandomState(0).randn(batch, CHANNELS, LENGTH)
  sound = nn.Variable.from_numpy_array(samples, need_grad=True)
  padded = F.pad(sound, (DILATION, DILATION), mode="reflect")
  doubled = PF.convolution(padded, 2 * CHANNELS, (3,), dilation=(DILATION,), name="dilated")
  gated = F.tanh(doubled[:, :CHANNELS]) * F.sigmoid(doubled[:, CHANNELS:])
  mixed = PF.convolution(gated, CHANNELS, (1,), name="mix")
  loss = F.mean((mixed + PF.convolution(sound, CHANNELS, (1,), name="shortcut")) ** 2)

  loss.forward()
  sound.grad.zero()
  loss.backward()
  print(loss.d, np.abs(sound.g).mean())

failure:
  regex: (?s)target_specific error in backward_impl.*CUDNN_STATUS_SUCCESS

matrix:
  nnabla: 1.25.0
  python: "3.6"
  cuda: "11.0"
  cudnn: [8.1.0, 8.0.5]
  params:
    extension: [cudnn, cuda]
    batch: 8
  include:
    - {nnabla: 1.25.0, python: "3.6", cuda: "11.0", cudnn: 8.1.0, params.extension: cudnn, params.batch: 1}
    - {nnabla: 1.39.0, cuda: "11.0", cudnn: 8.1.0, params.extension: cudnn, params.batch: 8}
