from dataclasses import replace

import pytest

from harness.core.errors import BadInput, Unavailable
from harness.core.model.host import Gpu, HostFacts
from harness.hosts.placement import needs_warm_up, place, risks
from harness.hosts.selection import GpuRequest
from tests.support.values import GPU, STACK

T4 = Gpu("GPU-2f", "Tesla T4", "7.5", 1)
HOST = HostFacts((GPU, T4), "535.54.03", "12.2")


def test_a_cell_gets_the_gpus_that_it_names():
    assert place(HOST, {"driver": "535"}, "12.8") == (GPU, T4)
    assert place(HOST, {"driver": ">=470", "gpu": "T4"}, None) == (T4,)


@pytest.mark.parametrize(
    ("axes", "cuda", "words"),
    [
        ({"driver": "550"}, None, "has 535.54.03"),
        ({"gpu": "A100"}, None, "HBM3, Tesla T4$"),
        ({"gpu": "A1OO"}, None, "knows no GPU of that name"),
        ({}, "13.0", "needs driver 580 or newer"),
    ],
)
def test_a_cell_that_this_host_cannot_run(axes, cuda, words):
    with pytest.raises(Unavailable, match=words):
        place(HOST, axes, cuda)


def test_the_risks_of_a_gpu_that_is_newer_than_its_stack():
    old = replace(STACK, cuda="10.0", cudnn="7.6.2", sass=("7.0",), ptx=("5.0",))
    assert (needs_warm_up(old, GPU), needs_warm_up(old, T4)) == (True, False)
    assert (len(risks(old, GPU)), risks(old, T4)) == (2, [])
    assert "compile its PTX" in risks(old, GPU)[0]
    assert "compile its PTX" not in risks(replace(old, ptx=()), GPU)[0]


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("all", (GPU, T4)),
        ("1", (GPU,)),
        ("3", ()),
        ('"device=1,0"', (T4, GPU)),
        ("device=GPU-2", (T4,)),
        ("device=0,7", ()),
    ],
)
def test_gpus_as_docker_writes_them(text, chosen):
    assert GpuRequest.parse(text).choose(HOST.gpus) == chosen


@pytest.mark.parametrize("text", ["0", "0,1", "", "all --privileged"])
def test_other_gpu_requests_are_bad_input(text):
    with pytest.raises(BadInput, match="device=0,2"):
        GpuRequest.parse(text)
