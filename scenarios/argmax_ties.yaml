name: argmax-ties
description: argmax picks the last of equal values, not the first
device: cpu

snippet: |
  import torch

  print(torch.zeros(1, 3, 2, 2).argmax(dim=1).max().item())

failure:
  output: {differs_from: {torch: 1.7.0}}

matrix:
  torch: [1.6.0, 1.7.0]

expect:
  - {verdict: passed}
  - {torch: "<1.7", verdict: reproduced}
