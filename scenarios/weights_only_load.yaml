name: weights-only-load
description: torch.load refuses a checkpoint that holds its arguments
device: cpu

snippet: |
  import argparse

  import torch

  torch.save(argparse.Namespace(rate=0.1), "checkpoint.pt")
  print(torch.load("checkpoint.pt"))

failure:
  exception: UnpicklingError

matrix:
  torch: [2.5.1, 2.6.0]

expect:
  - {verdict: passed}
  - {torch: ">=2.6", verdict: reproduced}
