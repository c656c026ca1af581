name: numpy-2
description: torch built against NumPy 1 can't hand a tensor to NumPy 2
device: cpu

snippet: |
  import torch

  print(torch.ones(2).numpy())

failure:
  exception: RuntimeError
  text: Numpy is not available

matrix:
  torch: [2.2.2, 2.3.0]
  packages:
    numpy: [1.26.4, 2.0.0]

expect:
  - {verdict: passed}
  - {torch: "<2.3", packages.numpy: ">=2", verdict: reproduced}
