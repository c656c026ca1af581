"""The founding failures' stacks, and CUDA and cuDNN as axes of their own."""

import pytest

from tests.support.index import download
from tests.support.needs import shares_engines, without_a_gpu, x86_64_only

pytestmark = [x86_64_only, shares_engines, pytest.mark.full]

GPU_SCENARIOS = [
    "tacotron_lstm",
    "birnn_colab",
    "attentionxml_backward",
    "mnist_conv_mapping",
    "nvcnet_tanh_backward",
    "sdpa_single_query",
    "sdpa_nan_gradients",
    "conv3d_memory",
]


@without_a_gpu
@pytest.mark.parametrize("name", GPU_SCENARIOS)
def test_every_cell_builds_and_passes_its_cpu_control(cli, use, name):
    use("docker")
    outcome = cli(*cli.arguments(f"scenarios/{name}.yaml"))
    assert outcome.code == 0
    for cell in outcome.cells:
        control = "different" if cell["axes"].get("params.bad_index") == "true" else "passed"
        assert (cell["verdict"], cell["control"]) == ("untested", control), cell
        for axis in cell["axes"].keys() & {"torch", "nnabla", "cuda", "cudnn"}:
            assert f"{cell['observed'][axis]}.".startswith(f"{cell['axes'][axis]}.")


@pytest.mark.parametrize("where", ["docker", "podman", "venv"])
def test_one_conda_forge_build_with_two_cudnns(cli, use, where):
    use(where)
    snippet = "import torch; torch.nn.LSTM(4, 4)(torch.ones(2, 1, 4))"
    matrix = {"torch": "1.10.0", "cuda": "11.2", "cudnn": ["8.2.1", "8.9.7"]}
    outcome = cli.run(snippet, matrix=matrix)
    assert outcome.verdicts == ["passed", "passed"], outcome.cells
    for cell in outcome.cells:
        seen, cudnn = cell["observed"], cell["axes"]["cudnn"]
        assert cell["stack"]["channel"] == "conda-forge"
        assert (seen["torch"], seen["cuda"], seen["cudnn"]) == ("1.10.0", "11.2", cudnn)
        assert any(path.endswith(f"/libcudnn.so.{cudnn}") for path in seen["libraries"])
        assert any("/libcudart.so.11.2." in path for path in seen["libraries"])


def test_torchvision_keeps_step_with_torch(cli, use):
    use("docker")
    snippet = """
        import torch, torchvision
        torchvision.ops.nms(torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1), 0.5)
    """
    outcome = cli.run(snippet, requires=["torchvision"], matrix={"torch": ["1.4.0", "1.7.1"]})
    assert outcome.verdicts == ["passed", "passed"], outcome.cells
    assert [c["observed"]["packages"]["torchvision"] for c in outcome.cells] == ["0.5.0", "0.8.2"]


def test_a_real_wheel_as_a_build_of_ones_own(cli, use):
    use("docker")
    name = download(cli.folder, "torch", "torch-1.1.0-cp36-cp36m-manylinux1_x86_64.whl").name
    cell = cli.run("import torch; torch.ones(2).numpy()", matrix={"torch": name}).cell
    (cli.folder / name).unlink()
    assert (cell["verdict"], cell["stack"]["channel"]) == ("passed", "wheel"), cell["reason"]
    assert (cell["observed"]["python"][:3], cell["observed"]["cuda"]) == ("3.6", "9.0")
