# The reporter had conda's torch 1.2.0 with cuDNN 7.6.5, and did not name the GPU. PyPI's 1.2.0 has
# cuDNN 7.6.2. There is no `expect`, since this has not yet been run on a GPU.
name: tacotron-lstm
description: Packed BiLSTM of the Tacotron 2 encoder
report: https://github.com/NVIDIA/tacotron2/issues/587

snippet: |
  import os

  import torch
  from torch import nn
  from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

  device = os.environ.get("HARNESS_DEVICE", "cuda")
  torch.backends.cudnn.enabled = os.environ.get("HARNESS_PARAM_CUDNN_ENABLED", "true") == "true"
  torch.manual_seed(0)

  BATCH, WIDTH, LONGEST = 64, 512, 160

  def convolution():
      return nn.Sequential(
          nn.Conv1d(WIDTH, WIDTH, kernel_size=5, padding=2),
          nn.BatchNorm1d(WIDTH),
          nn.ReLU(),
          nn.Dropout(0.5),
      )

  convolutions = nn.Sequential(convolution(), convolution(), convolution()).to(device)
  lstm = nn.LSTM(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True).to(device)

  embedded = torch.randn(BATCH, WIDTH, LONGEST).to(device)
  lengths = [LONGEST - 2 * row for row in range(BATCH)]

  features = convolutions(embedded).transpose(1, 2)
  lstm.flatten_parameters()
  packed, _ = lstm(pack_padded_sequence(features, lengths, batch_first=True))
  encoded, _ = pad_packed_sequence(packed, batch_first=True)
  print(tuple(encoded.shape), encoded.abs().mean().item())

failure:
  exception: RuntimeError
  text: CUDNN_STATUS_EXECUTION_FAILED

matrix:
  torch: [1.2.0, 1.7.1, 1.13.1, 2.3.0]    # CUDA 10.0, 10.2, 11.7 and 12.1
  params:
    cudnn_enabled: [true, false]
