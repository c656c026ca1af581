# The reporter ran Python 3.6 on Colab in February 2020, when torch 1.4.0 was current, and named
# neither the GPU nor any size. There is no `expect`, since this has not yet been run on a GPU.
name: birnn-colab
description: Bidirectional LSTM classifier after an embedding
report: https://github.com/pytorch/pytorch/issues/32921

snippet: |
  import os

  import torch
  from torch import nn

  device = os.environ.get("HARNESS_DEVICE", "cuda")
  torch.backends.cudnn.enabled = os.environ.get("HARNESS_PARAM_CUDNN_ENABLED", "true") == "true"
  has_bad_index = os.environ.get("HARNESS_PARAM_BAD_INDEX", "false") == "true"
  torch.manual_seed(0)

  WORDS, WIDTH, HIDDEN, BATCH, LENGTH = 5000, 128, 64, 32, 60

  embedding = nn.Embedding(WORDS, WIDTH).to(device)
  lstm = nn.LSTM(WIDTH, HIDDEN, batch_first=True, bidirectional=True).to(device)
  classify = nn.Sequential(nn.Dropout(0.5), nn.Linear(2 * HIDDEN, 2)).to(device)

  tokens = torch.randint(WORDS, (BATCH, LENGTH))
  if has_bad_index:
      tokens[0, 0] = WORDS  # what a vocabulary that is one word short produces

  state = torch.zeros(2, BATCH, HIDDEN).to(device)
  outputs, _ = lstm(embedding(tokens.to(device)), (state, state.clone()))
  forwards, backwards = outputs[:, -1, :HIDDEN], outputs[:, 0, HIDDEN:]
  scores = classify(torch.cat([forwards, backwards], dim=1))
  print(tuple(scores.shape), scores.abs().mean().item())

failure:
  exception: RuntimeError
  text: CUDNN_STATUS_EXECUTION_FAILED

matrix:
  torch: [1.3.1, 1.4.0, 1.5.0]
  python: "3.6"
  params:
    bad_index: false
    cudnn_enabled: [true, false]
  include:
    # The rival explanation. On a GPU the embedding's error surfaces late, perhaps as the LSTM's.
    # The CPU control of this one cell is meant to fail, and names the index.
    - {torch: 1.4.0, python: "3.6", params.bad_index: true, params.cudnn_enabled: true}
