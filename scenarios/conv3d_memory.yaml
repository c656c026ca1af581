# Reported for torch 2.9.0, which stopped giving half-precision conv3d to cuDNN. 2.8.0 was good, and
# 2.9.1 is good only with cuDNN 9.15. It has not yet been run on a GPU, so there is no `expect`.
name: conv3d-memory
description: A video-sized conv3d takes more memory in bfloat16 than in float32
report: https://github.com/pytorch/pytorch/issues/166643

snippet: |
  import os

  import torch

  device = os.environ.get("HARNESS_DEVICE", "cuda")
  dtype = getattr(torch, os.environ.get("HARNESS_PARAM_DTYPE", "bfloat16"))
  side = 192 if device == "cuda" else 16  # The CPU control only checks the code.

  layer = torch.nn.Conv3d(64, 64, 3, padding=1).to(device, dtype)
  clip = torch.randn(1, 64, 16, side, side, device=device, dtype=dtype)
  with torch.no_grad():
      print(layer(clip).abs().mean().item())
  if device == "cuda":
      print("allocated", torch.cuda.max_memory_allocated() >> 20, "MiB")

metrics:
  allocated_mib: 'allocated (\d+) MiB'

failure:
  metric: {name: allocated_mib, above: 1.5x, of: {params.dtype: float32}}

matrix:
  torch: [2.8.0, 2.9.0, 2.9.1]
  params:
    dtype: bfloat16
  include:
    - {torch: 2.9.1, cudnn: "9.15", params.dtype: bfloat16}
