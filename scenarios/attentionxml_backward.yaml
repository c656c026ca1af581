# The reporter's traceback fits torch 1.7.1 on Python 3.8, though the project pins 1.0.1. They blamed
# memory, which `batch` tests, and the maintainer blamed CUDA, which the stacks test. The number of
# labels was not given. There is no `expect`, since this has not yet been run on a GPU.
name: attentionxml-backward
description: Backward pass of a packed BiLSTM with label attention
report: https://github.com/yourh/AttentionXML/issues/22

snippet: |
  import os

  import torch
  from torch import nn
  from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

  device = os.environ.get("HARNESS_DEVICE", "cuda")
  batch = int(os.environ.get("HARNESS_PARAM_BATCH", "200"))
  torch.manual_seed(0)

  WORDS, WIDTH, HIDDEN, LONGEST, LABELS = 20000, 300, 512, 300, 1000

  embedding = nn.Embedding(WORDS, WIDTH).to(device)
  lstm = nn.LSTM(WIDTH, HIDDEN // 2, batch_first=True, bidirectional=True).to(device)
  attention = nn.Linear(HIDDEN, LABELS, bias=False).to(device)
  score = nn.Sequential(nn.Linear(HIDDEN, 256), nn.ReLU(), nn.Linear(256, 1)).to(device)

  tokens = torch.randint(WORDS, (batch, LONGEST)).to(device)
  lengths = [LONGEST - 20 * row // batch for row in range(batch)]
  padding = (torch.arange(LONGEST)[None] >= torch.tensor(lengths)[:, None]).to(device)
  targets = (torch.rand(batch, LABELS) < 0.005).float().to(device)

  packed, _ = lstm(pack_padded_sequence(embedding(tokens), lengths, batch_first=True))
  words, _ = pad_packed_sequence(packed, batch_first=True)
  weights = attention(words).transpose(1, 2).masked_fill(padding[:, None], -float("inf"))
  logits = score(weights.softmax(dim=2).bmm(words)).squeeze(2)
  loss = nn.functional.binary_cross_entropy_with_logits(logits, targets)
  loss.backward()
  print(loss.item())

failure:
  exception: RuntimeError
  text: CUDNN_STATUS_EXECUTION_FAILED

control_timeout: 900    # a GPU takes seconds

matrix:
  include:
    - {torch: 1.7.1, python: "3.8", params.batch: [200, 20]}     # the reporter's, with CUDA 10.2
    - {torch: 1.0.1, python: "3.7", params.batch: [200, 20]}     # the project's, with CUDA 9.0
    - {torch: 1.13.1, python: "3.8", params.batch: [200, 20]}    # CUDA 11.7
