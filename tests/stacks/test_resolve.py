"""Locking, with real uv against a local index. Its packages are small, and none is ever run as torch."""

import hashlib
import sys

import pytest

from harness.catalog import torch as catalog
from harness.core.context import Context
from harness.core.settings import Network, Settings
from harness.stacks import uv
from harness.stacks.channels import pytorch
from harness.stacks.index import Index
from tests.support.index import CP37, CP311, locked, wheel

pytestmark = pytest.mark.usefixtures("x86_64")


def test_dependencies_are_of_the_releases_time_with_slack_and_numpy_is_added(cli, releases):
    outcome = cli.plan(matrix={"torch": "2.2"})
    assert locked(outcome) == {
        "helper": "1.1",
        "numpy": "1.26.4",
        "nvidia-cudnn-cu12": "8.9.2.26",
        "torch": "2.2.2",
    }
    stack = outcome.cell["stack"]
    assert (stack["channel"], stack["cuda"], stack["cudnn"]) == ("pypi", "12.1", "8.9.2")
    hashes = outcome.json["locks"][stack["id"]]["packages"]["helper"]["sha256"]
    assert hashes == [hashlib.sha256(wheel("helper", "1.1")[1]).hexdigest()]


def test_a_later_pin_brings_what_it_needs_and_moves_nothing_else(cli, releases):
    for version, date in [("1.0", "2025-05-01"), ("2.0", "2026-05-01")]:
        releases.add("needed", version, date)
    releases.add("late", "1.0.0", "2025-06-01", requires=["needed", "numpy", "helper"])
    found = locked(cli.plan(matrix={"torch": "2.2.2", "packages": {"late": "1.0.0"}}))
    assert (found["needed"], found["numpy"], found["helper"]) == ("1.0", "1.26.4", "1.1")


def test_requires_is_of_the_frameworks_time_and_an_axis_outranks_it(cli, releases):
    for version, date in [("1.0", "2024-01-01"), ("2.0", "2026-01-01")]:
        releases.add("tool", version, date)
    requires = ["tool", "numpy<2", "absent; sys_platform == 'win32'"]
    found = locked(
        cli.plan(requires=requires, matrix={"torch": "2.2.2", "packages.numpy": "2.0.0"})
    )
    assert (found["tool"], found["numpy"]) == ("1.0", "2.0.0")


def test_cudnn_is_swapped_by_its_axis_or_as_a_package(cli, releases):
    include = [{"cudnn": "8.9.7"}, {"cudnn": "8.9"}, {"packages.nvidia-cudnn-cu12": "8.9.7.29"}]
    outcome = cli.plan(matrix={"include": [{"torch": "2.2.2", **each} for each in include]})
    assert locked(outcome)["nvidia-cudnn-cu12"] == "8.9.7.29"
    assert {(c["stack"]["id"], c["stack"]["cudnn"]) for c in outcome.cells} == {
        (outcome.cells[0]["stack"]["id"], "8.9.7")
    }


def test_torch_that_comes_through_requires_gets_the_same_care(cli, releases):
    releases.add("vision", "1.0", "2024-03-27", requires=["torch==2.2.2"])
    outcome = cli.plan(requires=["vision"])
    assert (outcome.cell["stack"]["cuda"], locked(outcome)["numpy"]) == ("12.1", "1.26.4")


def test_a_release_newer_than_the_catalog_is_read_from_the_index(cli, releases):
    releases.add("nvidia-cuda-runtime", "14.1.7", "2030-01-01")
    for version in ("10.2.0.5", "10.1.0.5"):
        releases.add("nvidia-cudnn-cu14", version, "2030-01-01")
    requires = ["nvidia-cuda-runtime==14.1.7", "nvidia-cudnn-cu14==10.2.0.5"]
    releases.add("torch", "9.0.0", "2030-01-01", tag=CP311.replace("311", "312"), requires=requires)
    entries = [{}, {"cudnn": "10.1"}, {"cuda": "12.1", "channel": "pypi"}, {"torch": "9.0.1"}]
    cells = cli.plan(matrix={"include": [{"torch": "9.0.0", **each} for each in entries]}).cells
    stack = cells[0]["stack"]
    assert (stack["cuda"], stack["cudnn"], stack["python"][:4]) == ("14.1", "10.2.0", "3.12")
    assert [cell["verdict"] for cell in cells[1:]] == ["impossible"] * 3
    assert all("Nearest: torch 9.0.0" in cell["reason"] for cell in cells[1:])


@pytest.mark.parametrize("axes", [{"torch": "2.2.2+cu118"}, {"torch": "2.2.2", "cuda": "cu118"}])
def test_a_cuda_that_pypi_lacks_comes_from_the_pytorch_channel(cli, releases, axes):
    for variant in ("cu118", "cu121"):
        releases.add(
            "torch",
            f"2.2.2+{variant}",
            None,
            folder=f"whl/{variant}",
            tag=CP311,
            requires=["helper"],
        )
    cli.env["HARNESS_PYTORCH_INDEX"] = f"{releases.root}/whl"
    outcome = cli.plan(matrix=axes)
    assert locked(outcome) == {"helper": "1.1", "numpy": "1.26.4", "torch": "2.2.2+cu118"}
    assert (outcome.cell["stack"]["channel"], outcome.cell["stack"]["cuda"]) == ("pytorch", "11.8")
    assert releases.root not in outcome.stdout


def test_on_arm_a_cuda_comes_from_the_pytorch_channel_where_pypis_wheel_has_none(cli, releases):
    cli.env |= {"HARNESS_PLATFORM": "aarch64", "HARNESS_PYTORCH_INDEX": f"{releases.root}/whl"}
    tag = CP311.replace("x86_64", "aarch64")
    releases.add("torch", "2.8.0", "2025-08-06", tag=tag)
    releases.add("torch", "2.8.0+cu129", None, folder="whl/cu129", tag=tag)
    include = [{"cuda": "12.9"}, {}, {"cuda": "12.9", "channel": "pypi"}]
    outcome = cli.plan(matrix={"include": [{"torch": "2.8.0", **each} for each in include]})
    assert (locked(outcome, 0)["torch"], locked(outcome, 1)["torch"]) == ("2.8.0+cu129", "2.8.0")
    assert outcome.cells[2]["verdict"] == "impossible"
    assert "torch 2.8.0 for aarch64 has no CUDA" in outcome.cells[2]["reason"]


def test_a_folder_of_pytorchs_index_need_not_be_one_that_uv_knows(tmp_path, releases, monkeypatch):
    """uv is asked only for the index's address, which here is that of the local one."""
    monkeypatch.setattr(uv, "index_used", lambda *_: f"{releases.root}/whl/cpu")
    releases.add("torch", "2.15.0+cu134", None, folder="whl/cu134", tag=CP311)
    context = Context(Settings(tmp_path, network=Network(index=releases.url)))
    [build] = (each for each in catalog.builds()["2.15.0"] if each.cuda == "13.4")
    found = pytorch.Folder(Index(context), build, "3.11").torch()
    assert found.startswith(f"torch @ {releases.root}/files/whl/cu134/torch-2.15.0%2Bcu134-")


def test_an_index_without_dates_still_gives_old_torch_numpy_1(cli, index):
    for name, version in [("numpy", "1.26.4"), ("numpy", "2.0.0"), ("tool", "1.0")]:
        index.add(name, version, None)
    index.add("torch", "2.2.2", None, tag=CP311)
    assert locked(cli.plan(requires=["tool"], matrix={"torch": "2.2.2"}))["numpy"] == "1.26.4"


def test_a_range_leaves_out_yanked_releases_and_a_pin_does_not(cli, index):
    for version in ("1.0.0", "1.1.0", "1.2.0rc1", "1.10.0", "2.0.0"):
        index.add("tool", version, yanked=version == "1.1.0")
    index.add("tool", "1.3.0", tag="cp311-cp311-win_amd64")
    outcome = cli.plan(matrix={"packages.tool": [">=1,<2", "1.1.0"]})
    assert [locked(outcome, n)["tool"] for n in range(len(outcome.cells))] == [
        "1.0.0",
        "1.10.0",
        "1.1.0",
    ]


def test_the_python_is_one_that_every_package_supports(cli, index):
    index.add("old", "1.0.0", tag=CP37)
    index.add("old", "2.0.0", tag=CP311)
    assert cli.plan(matrix={"packages.old": "1.0.0"}).cell["stack"]["python"].startswith("3.7.")
    assert cli.plan(requires=["old<2"]).cell["stack"]["python"].startswith("3.7.")
    cell = cli.plan(matrix={"packages.old": "1.0.0", "python": "3.11"}).cell
    assert cell["verdict"] == "impossible"
    assert (
        cell["reason"] == "the package index has no old 1.0.0 for Python 3.11. Nearest: old 2.0.0"
    )


def test_an_axis_does_not_override_what_another_package_needs(cli, releases):
    releases.add("strict", "1.0.0", "2024-01-01", requires=["helper<2"])
    cell = cli.plan(requires=["strict"], matrix={"torch": "2.2.2", "packages.helper": "2.0"}).cell
    assert cell["verdict"] == "impossible"
    assert "strict" in cell["reason"]


@pytest.mark.parametrize("status", [401, 403, 503])
def test_an_index_that_refuses_is_an_error_and_the_catalog_decides_without_it(cli, index, status):
    index.status = status
    outcome = cli.plan(matrix={"torch": "1.2.0", "cuda": ["10.0", "11.8"]})
    assert (outcome.code, outcome.verdicts) == (3, ["error", "impossible"])
    assert f"HTTP {status}" in outcome.cells[0]["reason"]


def test_a_lock_is_kept_and_is_deaf_to_constraints(cli, releases, tmp_path):
    (tmp_path / "cap.txt").write_text("helper==1.0")
    cli.env |= dict.fromkeys(
        ["PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_OVERRIDE"], str(tmp_path / "cap.txt")
    )
    first = cli.plan(matrix={"torch": "2.2.2"})
    assert locked(first)["helper"] == "1.1"
    releases.status = 503
    assert cli.plan(matrix={"torch": "2.2.2"}).json == first.json


def test_only_the_stacks_axes_make_a_stack(cli, index):
    index.add("tool", "1.0.0")
    matrix = {"packages.tool": "1.0.0", "env.A": [1, 2], "params.b": [1, 2], "gpu": ["T4", "H100"]}
    outcome = cli.plan(matrix=matrix)
    assert (len(outcome.cells), len(outcome.json["locks"])) == (8, 1)
    assert outcome.json["download_bytes"] == outcome.cells[0]["stack"]["download_bytes"]


COUNTING_QUESTIONS = """
import sys
from harness.cli import main
from harness.stacks import uv
resolve = uv.resolve
def counted(context, requirements, **rest):
    sys.stderr.write(f"\\nasks {' '.join(requirements)}\\n")
    return resolve(context, requirements, **rest)
uv.resolve = counted
main()
"""


def test_the_stacks_of_one_release_lock_that_release_once(cli, releases):
    for version in ("1.0.0", "2.0.0"):
        releases.add("tool", version)
    cli.command = [sys.executable, "-c", COUNTING_QUESTIONS]
    outcome = cli.plan(matrix={"torch": "2.2.2", "packages.tool": ["1.0.0", "2.0.0"]})
    asked = [line for line in outcome.stderr.splitlines() if line.startswith("asks ")]
    assert len(outcome.json["locks"]) == 2
    assert sorted("tool" in each for each in asked) == [False, True, True]
