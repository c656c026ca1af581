"""What only a GPU would show, in real torch. With the `current` runtime, its own torch is used."""

import pytest

from harness.catalog.gpus import sass_runs_on
from tests.support.cli import ROOT
from tests.support.needs import newest, x86_64_only

pytestmark = pytest.mark.gpu

CONVOLUTION = """
    import torch
    layer = torch.nn.Conv2d(8, 8, 3).cuda()
    layer(torch.randn(4, 8, 32, 32).cuda()).sum().backward()
"""


@pytest.fixture
def run(cli, matrix_or_torch, record_property):
    def run(snippet, matrix=None, **keys):
        cell = cli.run(
            snippet, device="gpu", matrix=matrix_or_torch(matrix), timeout=600, **keys
        ).cell
        seen = {
            k: v for k, v in (cell["observed"] or {}).items() if k not in ("packages", "libraries")
        }
        record_property("result", f"{cell['verdict']} {cell['reason']} {seen}")
        if cell["verdict"] == "untested":
            pytest.skip(cell["reason"])
        return cell

    return run


def test_a_convolution_passes_on_the_stacks_own_cudnn(run):
    cell = run(CONVOLUTION)
    assert cell["verdict"] == "passed", cell["reason"]
    assert any("libcudnn" in path for path in cell["observed"]["libraries"])


def test_a_device_side_assert_that_nothing_waits_for_is_caught(run):
    snippet = "import torch; torch.nn.Embedding(4, 4).cuda()(torch.tensor([9]).cuda())"
    cell = run(snippet, failure={"text": "device-side assert"})
    assert cell["verdict"] == "reproduced", cell["reason"]


def test_a_silent_fallback_to_the_cpu_is_an_error(run):
    cell = run("import torch; torch.cuda.is_available(); torch.ones(2).sum()")
    assert cell["verdict"] == "error"


def test_data_loader_workers_fork_after_the_gpu_is_in_use(run):
    snippet = """
        import torch
        total = torch.zeros(1).cuda()
        for batch in torch.utils.data.DataLoader(torch.ones(64, 1 << 19), 16, num_workers=2):
            total += batch.cuda().sum()
    """
    cell = run(snippet)
    assert cell["verdict"] == "passed", cell["reason"]


def test_torch_compile_finds_its_compilers(run):
    cell = run("import torch; torch.compile(lambda x: x.sin() + 1)(torch.ones(8).cuda())")
    assert cell["verdict"] == "passed", cell["reason"]


def test_tf32_is_recorded_as_the_code_left_it(run):
    cell = run("import torch; torch.backends.cuda.matmul.allow_tf32 = True; torch.ones(1).cuda()")
    assert (cell["observed"]["tf32_matmul"], cell["observed"]["tf32_cudnn"]) == (True, True)


@x86_64_only
def test_a_swapped_cudnn_finds_nvrtc(run, real_gpu):
    if newest(real_gpu) >= 9:
        matrix = {"torch": "2.3.0", "cudnn": "8.9.7"}
    else:
        matrix = {"torch": "1.13.1", "cudnn": "8.9.6"}
    if newest(real_gpu) >= 10:
        pytest.skip("cuDNN 8 predates this GPU")
    cell = run(CONVOLUTION, matrix)
    assert (cell["verdict"], cell["observed"]["cudnn"]) == ("passed", matrix["cudnn"]), cell[
        "reason"
    ]


@x86_64_only
def test_tacotron_gets_answers_and_compiling_ptx_is_no_timeout(cli, real_gpu, record_property):
    if cli.runtime == "current":
        pytest.skip("this needs a runtime that builds stacks")
    outcome = cli(*cli.arguments(ROOT / "scenarios/tacotron_lstm.yaml"))
    for cell in outcome.cells:
        record_property("cell", f"{cell['axes']}: {cell['verdict']} {cell['reason']}")
    assert not {"error", "timeout"} & set(outcome.verdicts)
    too_new = not all(
        sass_runs_on(["3.5", "5.0", "6.0", "7.0"], g["capability"]) for g in real_gpu["gpus"]
    )
    assert ("torch 1.2.0 has no kernels" in outcome.stderr) == too_new


def test_peak_gpu_memory_follows_what_torch_takes(run):
    snippet = "import time, torch; held = torch.ones(1 << 28, device='cuda'); time.sleep(1)"
    assert 1024 <= run(snippet)["metrics"]["peak_gpu_mib"] < 3072


def test_success_stops_a_training_loop_that_was_seen_on_the_gpu(run):
    snippet = """
        import itertools, torch
        for step in itertools.count(): print("step", step, torch.ones(8).cuda().sum().item())
    """
    cell = run(snippet, success={"text": "step 100 "})
    assert (cell["verdict"], cell["observed"]["device"]) == ("passed", "gpu")


def test_an_extension_is_compiled_for_this_gpu_and_runs_on_it(run):
    snippet = "import torch, scaled; assert scaled.scale(torch.ones(9).cuda()).sum().item() == 18"
    project = str(ROOT / "tests/real_stacks/extension")
    cell = run(snippet, project=project, toolkit=True, build="pip install --no-build-isolation .")
    if cell["verdict"] == "untested":
        pytest.skip(cell["reason"])
    assert cell["verdict"] == "passed", cell["reason"]
