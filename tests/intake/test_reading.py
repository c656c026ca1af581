import json
from dataclasses import asdict

import pytest

from harness.core.files import decode
from tests.intake.reports import COLLECT_ENV, FAILED, WITH_CODE, diagnosed, read, smi


def stack(report):
    """Its fields on one line, but for the error."""
    stated = asdict(read(report).stated)
    del stated["error"]
    first = [stated.pop("framework"), stated.pop("framework_version")]
    return " ".join(filter(None, [*first, *(v and f"{k}={v}" for k, v in stated.items())]))


FROM_COLLECT_ENV = "torch 2.1.2 cuda=11.8 python=3.11 driver=545.23.08 gpu=NVIDIA A100-SXM4-80GB"
# fmt: off
STACKS = [
    # What programs print
    (COLLECT_ENV, FROM_COLLECT_ENV),
    (COLLECT_ENV.replace("\n", " "), FROM_COLLECT_ENV),
    (COLLECT_ENV.replace("80GB\n", "80GB"), FROM_COLLECT_ENV),
    ("PyTorch: 1.9.0\nNVCC: Build cuda_11.4.r11.4\n  - CUDA Runtime 11.1\n  - CuDNN 8.0.5\nGPU 0,1: TITAN RTX", "torch 1.9.0 cuda=11.1 cudnn=8.0.5 gpu=TITAN RTX"),
    (">>> torch.__version__\n'1.10.2'\n>>> torch.version.cuda\n'11.3'\n>>> torch.backends.cudnn.version()\n8200", "torch 1.10.2 cuda=11.3 cudnn=8.2.0"),
    ("torch.backends.cudnn.version() = 91002", "torch cudnn=9.10.2"),
    ("jax:    0.4.33\njaxlib: 0.4.33\nnumpy:  2.1.1\npython: 3.12.3 (main)", "jax 0.4.33 python=3.12"),
    (smi("352.99", None, "Tesla K80"), "driver=352.99 gpu=Tesla K80"),
    (smi("440.64", "10.2", "GeForce RTX 207..."), "driver=440.64 gpu=GeForce RTX 2070"),
    (smi("470.86", "11.4", "NVIDIA GeForce ..."), "driver=470.86"),
    (smi("576.02", "12.9", "NVIDIA RTX 4000 Ada Generation"), "driver=576.02 gpu=NVIDIA RTX 4000 Ada Generation"),
    ("name, driver_version\nNVIDIA L4, 550.90.07", "driver=550.90.07 gpu=NVIDIA L4"),
    ("Cuda compilation tools, release 11.6, V11.6.55\nBuild cuda_11.6.r11.6/compiler.1_0", ""),
    ("pytorch     1.7.1    py3.8_cuda11.0.221_cudnn8.0.5_0    pytorch", "torch 1.7.1 cuda=11.0 cudnn=8.0.5 python=3.8"),
    ("pytorch     1.3.1    cuda100py36h53c1284_0\ncudnn      7.6.5     cuda10.0_0", "torch 1.3.1 cuda=10.0 cudnn=7.6.5 python=3.6"),
    ("tensorflow-gpu   1.12.0   h0d30ee6_0\ncudatoolkit    9.2     0", "tensorflow 1.12.0 cuda=9.2"),
    ("nvidia-cuda-runtime-cu12==12.4.127\nnvidia-cudnn-cu12==9.1.0.70\npytorch-lightning==2.2.0\ntorch==2.5.1", "torch 2.5.1 cuda=12.4 cudnn=9.1.0"),
    ("open-clip-torch==2.2.0\ntorchvision==0.15.2", "torch"),
    ("jax==0.4.7\njaxlib==0.4.7+cuda11.cudnn82\nCUDA Version: 11.7", "jax 0.4.7 cuda=11 cudnn=8.2"),
    ("nnabla-ext-cuda114    1.33.0", "nnabla 1.33.0 cuda=11.4"),
    ("pytorch: 1.5.0-py3.7_cuda10.1.243_cudnn7.6.3_0 --> 1.6.0-py3.7_cuda10.2.89_cudnn7.6.5_0\nPyTorch version: 1.5.0", "torch 1.6.0 cuda=10.2 cudnn=7.6.5 python=3.7"),
    ("FROM pytorch/pytorch:1.9.0-cuda10.2-cudnn7-runtime", "torch 1.9.0 cuda=10.2 cudnn=7"),
    ("FROM nvcr.io/nvidia/pytorch:22.04-py3", "torch"),
    (r'File "C:\Python39\lib\site-packages\jax\_src\api.py", line 3', "jax python=3.9"),
    ("I tensorflow/stream_executor/dso_loader.cc:44] Successfully opened dynamic library cudart64_101.dll", "tensorflow cuda=10.1"),
    ("I tensorflow/stream_executor/dso_loader.cc:44] Successfully opened dynamic library libcudart.so.11.0", "tensorflow"),
    ("\t- available:         True\n\t- version:           10.2", "cuda=10.2"),
    # Templates and prose
    ("### What jax/jaxlib version are you using?\n0.4.23", "jax 0.4.23"),
    ("| GPU | Driver | PyTorch | CUDA |\n|---|---|---|---|\n| A40 | 470.57 | 1.2.0 | 10.0 |", "torch 1.2.0 cuda=10.0 driver=470.57 gpu=A40"),
    ("파이썬 3.7, 텐서플로우 1.15, cudnn with version 7.6.0", "tensorflow 1.15 cudnn=7.6.0 python=3.7"),
    ("- PyTorch Version (e.g., 1.0): 1.8.1\n- CUDA/cuDNN version: 11.1 / 8.0.5\n- GPU: 4xV100", "torch 1.8.1 cuda=11.1 cudnn=8.0.5 gpu=V100"),
    ("### TensorFlow version\n\n2.9.1\n\n### CUDA/cuDNN version\n\n11.2/8.1\n\n### GPU model\n\nlaptop 3070", "tensorflow 2.9.1 cuda=11.2 cudnn=8.1 gpu=3070"),
    ("TensorFlow version: v2.3.0-54-g0123456789 2.3.1", "tensorflow 2.3.1"),
    ("/opt/envs/torch1.4/bin/pip says that I have torch 1.6.0", "torch 1.6.0"),
    ("Is CUDA available: True\ncuDNN version: 8.9.7", ""),
    ("- CUDA/cuDNN version:\n- Bazel version: 3.1.0", ""),
    ("| torch | 2.0.1 |\n| **CUDA** | 11.8 |\n| Driver | 525.60.13 |", "torch 2.0.1 cuda=11.8 driver=525.60.13"),
    ("python3.7+torch1.4.0+cuda10.1, 1080ti", "torch 1.4.0 cuda=10.1 python=3.7 gpu=1080ti"),
    ("x.to('cuda:0'), cuda:1, /usr/local/cuda-11.2/lib64, python3 train.py", ""),
    ("a T5 model with an L2 loss, line 3090, images of 1920x1080", ""),
    ("显卡是3090\uff0c驱动版本\uff1a460.32\uff0cpytorch版本为1.7.1\uff0ccuda11.0", "torch 1.7.1 cuda=11.0 driver=460.32 gpu=3090"),
    ("GPUはRTX 3060、ドライバーは470.57.02、PyTorchのバージョンは1.6.0です", "torch 1.6.0 driver=470.57.02 gpu=RTX 3060"),
    ("드라이버 버전 535.54.03, tensorflow 버전 2.13.0", "tensorflow 2.13.0 driver=535.54.03"),
    ("версия драйвера 441.22, tensorflow версии 2.4.1", "tensorflow 2.4.1 driver=441.22"),
    ("Uso la versión 1.4.0 de PyTorch con una GTX 970", "torch 1.4.0 gpu=GTX 970"),
    # Numbers that are not the framework's
    ("torch 1.7.1\n" + smi("460.39", "11.0", "Tesla T4"), "torch 1.7.1 driver=460.39 gpu=Tesla T4"),
    ("torch 1.7.1\nDriver Version: 450.51\nCUDA Version: 11.0", "torch 1.7.1 driver=450.51"),
    ("torch 1.7.1, CUDA 11.0 (from nvcc)", "torch 1.7.1"),
    ("torch 1.7.1, CUDA 11.4, cuDNN 9.1", "torch 1.7.1"),
    ("torch 1.7.1 built from source, CUDA 11.4", "torch 1.7.1 cuda=11.4"),
    ("torch 2.0.1+cpu, CUDA 11.8", "torch 2.0.1"),
    ("CUDA 11.2\ntorch==1.9.0+cu111", "torch 1.9.0 cuda=11.1"),
    ("tensorflow 2.2.0, CUDA 11.1", "tensorflow 2.2.0"),
    ("torch, Python 3.11, CUDA 10.1", "torch python=3.11"),
    ("torch 1.9.0\nI tensorflow/stream_executor/dso_loader.cc:44] Successfully opened dynamic library libcudart.so.10.1\n" + FAILED, "torch 1.9.0"),
    # Stacks that are not the reporter's
    ("The README says torch 1.4, but I have torch 1.12.1", "torch 1.12.1"),
    ("It requires CUDA 11.8 and torch>=2.1", "torch"),
    ("It works on a GTX 1080, but not on the RTX 4090", "gpu=RTX 4090"),
    ("On the K80 everything works fine, when I take an A10G it stops", "gpu=A10G"),
    ("I upgraded torch from 1.13.1 to 2.0.0", "torch 2.0.0"),
    ("With torch 1.2 it saw my card.\n- PyTorch Version (e.g., 1.0): 1.3", "torch 1.3"),
    ("It does not work with torch 1.6.0", "torch 1.6.0"),
    ("It works on the CPU with torch 1.6.0", "torch 1.6.0"),
]
ERRORS = [
    (FAILED, "CUDNN_STATUS_EXECUTION_FAILED"),
    (f"`{FAILED}`。怎么办", "CUDNN_STATUS_EXECUTION_FAILED"),
    ("[rank2]: ValueError: no batches left", "ValueError: no batches left"),
    ('It says "RuntimeError: CUDA error: misaligned address" and stops', "RuntimeError: CUDA error: misaligned address"),
    ("AssertionError: \nFound no NVIDIA driver on your system.", "Found no NVIDIA driver on your system."),
    ("RuntimeError: Caught RuntimeError in replica 0\nRuntimeError: CUDA error: misaligned address\nChildFailedError: train.py FAILED", "RuntimeError: CUDA error: misaligned address"),
    ("InternalError: 2 root error(s) found.\n  (0) Internal: Blas GEMM launch failed", "Blas GEMM launch failed"),
    ("Exception has occurred: KeyError\n'labels'", "'labels'"),
    ("except RuntimeError: pass\n    raise ValueError('CUDA out of memory')", None),
    ("Segmentation fault (core dumped)", "Segmentation fault"),
    ("ValueError: \u2028no batches left", "no batches left"),
    ("the loss turns into NaN", "NaN"),
    ("it hangs", None),
]
# fmt: on


@pytest.mark.parametrize(("report", "expected"), STACKS, ids=range(len(STACKS)))
def test_the_stack(report, expected):
    assert stack(report) == expected


@pytest.mark.parametrize(("report", "expected"), ERRORS, ids=range(len(ERRORS)))
def test_the_error(report, expected):
    assert read(report).stated.error == expected


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk", "shift_jis"]
)
def test_encodings_and_line_ends_change_nothing(encoding):
    saved = f"日本\n{WITH_CODE}".replace("\n", "\r\n").encode(encoding)
    assert diagnosed(WITH_CODE.replace("\n", "\r")) == diagnosed(WITH_CODE)
    assert diagnosed(decode(saved)) == diagnosed(f"\n{WITH_CODE}")


@pytest.mark.parametrize("escape", ["\x1b", "", "\\x1b", "^[", "\ufffd"])
def test_colour_codes_change_nothing(escape):
    coloured = WITH_CODE.replace(": ", f"{escape}[0m: {escape}[0;31m")
    assert diagnosed(coloured) == diagnosed(WITH_CODE)


def test_a_notebook_file():
    error = {"ename": "RuntimeError", "evalue": "CUDA error: misaligned address", "traceback": []}
    cells = [
        {"cell_type": "code", "source": ["!nvidia-smi"], "outputs": [{"text": [smi("525.85.12", "12.0", "Tesla T4")]}]},
        {"cell_type": "code", "source": ["import torch\n", "f()"], "outputs": [error]},
    ]  # fmt: skip
    notebook = json.dumps({"cells": cells, "metadata": {"language_info": {"version": "3.10.12"}}})
    assert stack(notebook) == "torch python=3.10 driver=525.85.12 gpu=Tesla T4"
    assert read(notebook).stated.error == "RuntimeError: CUDA error: misaligned address"


def test_the_middle_of_a_long_log_is_read_and_keeps_its_line_numbers():
    steps = "".join(f"step {n}: loss 0.{n}, gpu 3 GB\n" for n in range(20_000))
    found, alone = diagnosed(steps + WITH_CODE + steps), diagnosed(WITH_CODE)
    assert found.stated == alone.stated
    assert found.lines["error"] == alone.lines["error"] + 20_000
    assert found.evidence == alone.evidence


def test_a_log_that_is_one_long_line():
    padding = "lorem ipsum " * 40_000
    assert stack(f"{padding}torch 1.9.0+cu111 {padding}") == "torch 1.9.0 cuda=11.1"
