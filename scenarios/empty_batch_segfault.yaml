name: empty-batch-segfault
description: Packing an empty batch crashes the interpreter
device: cpu

snippet: |
  import torch
  from torch.nn.utils.rnn import pack_padded_sequence

  pack_padded_sequence(torch.zeros(0, 5, 3), torch.zeros(0).long(), batch_first=True)

failure:
  signal: SIGSEGV

matrix:
  torch: [1.1.0, 1.2.0]

expect:
  - {verdict: different}                  # a clean RuntimeError
  - {torch: "<1.2", verdict: reproduced}
