# Reported on H100 and H200 from torch 2.11, where cuDNN became the default for attention. It takes
# an explicit mask, a length of 64 more than a multiple of 128, and very negative scores. There is
# no `expect`, since this has not yet been run on a GPU.
name: sdpa-nan-gradients
description: cuDNN attention gives NaN gradients for the query
report: https://github.com/pytorch/pytorch/issues/196678

snippet: |
  import os

  import torch

  device = os.environ.get("HARNESS_DEVICE", "cuda")
  length = int(os.environ.get("HARNESS_PARAM_LENGTH", "704"))
  if os.environ.get("HARNESS_PARAM_CUDNN_ATTENTION", "true") == "false":
      torch.backends.cuda.enable_cudnn_sdp(False)
  torch.manual_seed(0)

  WIDTH, SCORE = 64, -120

  query, key, value = (torch.randn(3, 1, 1, length, WIDTH) / 10).unbind()
  query[..., 0] = 1
  key[..., 0] = SCORE * WIDTH**0.5
  inputs = [each.to(device, torch.bfloat16).requires_grad_() for each in (query, key, value)]
  positions = torch.arange(length, device=device)
  may_see = (positions[:, None] >= positions).expand(1, 1, -1, -1)

  attended = torch.nn.functional.scaled_dot_product_attention(*inputs, attn_mask=may_see)
  gradient = torch.autograd.grad(attended, inputs, torch.randn_like(attended))[0]
  if count := gradient.isnan().sum().item():
      raise FloatingPointError(f"{count} NaN values in the query's gradient")

failure:
  exception: FloatingPointError

matrix:
  torch: [2.10.0, 2.11.0]
  params:
    length: [640, 704, 768]
    cudnn_attention: true
  include:
    - {torch: 2.11.0, params.length: 704, params.cudnn_attention: false}
