# The reporter built torch from source for a GPU simulator, with CUDA 10.1, cuDNN 7.6.5 and
# Python 3.6. conda-forge's 1.6.0 is the published build with those three. With cuDNN off they saw
# another failure, "cublas runtime error", which shows here as `different`. There is no `expect`,
# since this has not yet been run on a GPU.
name: mnist-conv-mapping
description: Second convolution of the MNIST example network
report: https://github.com/gpgpu-sim/pytorch-gpgpu-sim/issues/11

snippet: |
  import os

  import torch
  from torch import nn

  device = os.environ.get("HARNESS_DEVICE", "cuda")
  torch.backends.cudnn.enabled = os.environ.get("HARNESS_PARAM_CUDNN_ENABLED", "true") == "true"
  torch.manual_seed(0)

  BATCH = 64

  features = nn.Sequential(
      nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
  ).to(device)
  classify = nn.Sequential(nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)

  images = torch.randn(BATCH, 1, 28, 28).to(device)
  digits = torch.randint(10, (BATCH,)).to(device)
  loss = nn.functional.cross_entropy(classify(features(images).view(BATCH, -1)), digits)
  loss.backward()
  print(loss.item())

failure:
  exception: RuntimeError
  text: CUDNN_STATUS_MAPPING_ERROR

matrix:
  python: "3.6"
  torch: [1.4.0, 1.5.0]    # CUDA 10.1 with cuDNN 7.6.3, and CUDA 10.2 with cuDNN 7.6.5
  params:
    cudnn_enabled: [true, false]
  include:
    - {torch: 1.6.0, python: "3.6", cuda: "10.1", cudnn: 7.6.5, params.cudnn_enabled: [true, false]}
    # A build of your own goes in by its wheel, and gets CUDA and cuDNN from conda-forge:
    # - torch: dist/torch-1.1.0a0-cp36-cp36m-linux_x86_64.whl
    #   cuda: "10.1"
    #   cudnn: 7.6.5
    #   params.cudnn_enabled: [true, false]
