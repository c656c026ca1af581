"""Makes the driver compile torch's PTX for this GPU, so that no attempt is charged for it."""

import contextlib


def main() -> None:
    import torch

    for index in range(torch.cuda.device_count()):
        device = "cuda:{}".format(index)
        layers = [torch.nn.Linear(8, 8), torch.nn.Conv1d(8, 8, 3), torch.nn.LSTM(8, 8)]
        for layer in layers:
            # Whether these work on this GPU is for the attempts to show.
            with contextlib.suppress(RuntimeError):
                output = layer.to(device)(torch.randn(2, 8, 8).to(device))
                (output[0] if isinstance(output, tuple) else output).sum().backward()
                torch.cuda.synchronize()


if __name__ == "__main__":
    main()
