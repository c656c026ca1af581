name: integer-division
description: Dividing integer tensors raises, in one release only
device: cpu

snippet: |
  import torch

  print(torch.tensor([3]) / torch.tensor([2]))

failure:
  exception: RuntimeError
  text: Integer division of tensors

matrix:
  torch: [1.5.1, 1.6.0, 1.7.0]

expect:
  - {verdict: passed}
  - {torch: 1.6.0, verdict: reproduced}
