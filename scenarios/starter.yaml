# Put your failing code in `snippet`, and the versions to try in `matrix`.
#   harness plan FILE    shows the stacks, and what is to download
#   harness run FILE     builds and runs them, and prints the table
schema: 1
description: A convolution, forward and backward
device: gpu                  # or cpu

snippet: |                   # or  script: repro.py  or  command: [python, -m, pytest]
  import os

  import torch

  device = os.environ.get("HARNESS_DEVICE", "cuda")
  batch = int(os.environ.get("HARNESS_PARAM_BATCH", "8"))

  model = torch.nn.Conv2d(3, 16, kernel_size=3).to(device)
  model(torch.randn(batch, 3, 32, 32, device=device)).sum().backward()

# files: [model.py, data/]   # copied beside the code
# requires: [scipy]          # installed in every stack

failure:                     # leave it out to count any failure of the code
  exception: RuntimeError
  text: CUDNN_STATUS_EXECUTION_FAILED

matrix:
  torch: [1.13.1, 2.3.0]     # also python, cuda, cudnn, packages and env
  params:
    batch: [8, 64]           # reaches the code as HARNESS_PARAM_BATCH

# repeat: 5                  # for a failure that comes and goes
# expect:                    # for CI: exit 1 on any other answer
#   - {verdict: passed}
