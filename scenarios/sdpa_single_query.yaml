# Reported on H100 for torch 2.5.0, which preferred cuDNN for attention there. 2.4.1 was good, and
# 2.5.1 stopped preferring it. There is no `expect`, since this has not yet been run on a GPU.
name: sdpa-single-query
description: cuDNN attention fails for one query against a long sequence
report: https://github.com/pytorch/pytorch/pull/138522

snippet: |
  import os

  import torch

  device = os.environ.get("HARNESS_DEVICE", "cuda")
  if os.environ.get("HARNESS_PARAM_CUDNN_ATTENTION", "true") == "false":
      torch.backends.cuda.enable_cudnn_sdp(False)
  torch.manual_seed(0)

  HEADS, WIDTH = 16, 64

  inputs = [
      torch.randn(1, HEADS, length, WIDTH).to(device, torch.bfloat16).requires_grad_()
      for length in (1, 65536, 65536)
  ]
  attended = torch.nn.functional.scaled_dot_product_attention(*inputs)
  gradients = torch.autograd.grad(attended, inputs, torch.randn_like(attended))
  print([each.float().abs().mean().item() for each in gradients])

failure:
  exception: RuntimeError
  regex: (?i)cudnn

matrix:
  torch: [2.4.1, 2.5.0, 2.5.1]
  params:
    cudnn_attention: true
  include:
    - {torch: 2.5.0, params.cudnn_attention: false}
