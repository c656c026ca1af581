"""Triage's GPU branches, on a real GPU."""

import pytest

from tests.support.needs import newest, x86_64_only

pytestmark = pytest.mark.gpu


@pytest.fixture
def triage(cli, matrix_or_torch, record_property):
    def triage(snippet, *flags, matrix=None, **keys):
        flags = flags or ["--max-stacks=0"]
        found = cli.triage(
            snippet, *flags, device="gpu", matrix=matrix_or_torch(matrix), timeout=600, **keys
        ).json
        for line in (f"{found['cause']}: {found['summary']}", *found["evidence"]):
            record_property("evidence", line)
        return found

    return triage


def test_an_index_out_of_range_is_the_code(triage):
    found = triage("""
        import torch
        words = torch.nn.Embedding(10, 4).cuda()(torch.tensor([[1, 10]]).cuda())
        torch.nn.LSTM(4, 4).cuda()(words)
    """)
    assert found["cause"] == "code"
    assert any(each.startswith("A kernel printed") for each in found["evidence"])


def test_a_full_gpu_is_memory_whatever_the_error_says(triage):
    found = triage("""
        import os, time, torch
        if os.environ["HARNESS_DEVICE"] == "cuda":
            free = torch.cuda.mem_get_info()[0]
            held = torch.empty(free - (64 << 20), dtype=torch.uint8, device="cuda")
            time.sleep(0.2)
            raise RuntimeError("an error that does not name its cause")
    """)
    assert found["cause"] == "memory"


def test_a_failure_of_cudnn_alone_is_the_stack(triage):
    found = triage("""
        import torch
        output = torch.nn.LSTM(4, 4).cuda()(torch.ones(2, 1, 4).cuda())[0]
        if "Cudnn" in type(output.grad_fn).__name__:
            raise RuntimeError("cuDNN did the work")
    """)
    assert found["cause"] == "stack"
    assert "With cuDNN off it passes." in found["evidence"]


@x86_64_only
def test_a_stack_with_no_kernels_for_the_gpu_gets_one_that_has(triage, real_gpu):
    if not 8 <= newest(real_gpu) < 10:
        pytest.skip("this needs an Ampere, Ada or Hopper GPU")
    snippet = "import torch; (torch.ones(2).cuda() + 1).cpu()"
    found = triage(snippet, "--max-stacks=8", matrix={"torch": "1.10.2"})
    assert (found["cause"], found["fix"]["device"]) == ("stack", "gpu")
