"""`make catalog`, against a local index and a copy of the tables."""

import csv
import io
import json
import shutil
import sys
import zipfile
from datetime import date

import pytest

from harness.catalog import tables, torch
from harness.core.context import Context
from harness.core.model.stack import StackRequest
from harness.core.settings import settings_of
from scripts.catalog.wheels import Wheels
from tests.support.cli import ROOT
from tests.support.index import CP37, CP311, wheel

CUDNN = "nvidia-cudnn-cu13"
ANY_PYTHON = "py3-none-manylinux_2_27_x86_64"


class Catalog:
    def __init__(self, cli, index):
        self.cli, self.index, self.folder = cli, index, cli.folder / "tables"
        shutil.copytree(tables.FOLDER, self.folder)
        cli.command = [sys.executable, "-m", "scripts.catalog", f"--tables={self.folder}"]
        cli.env |= {
            "PYTHONPATH": str(ROOT),
            "HARNESS_PYTORCH_INDEX": f"{index.root}/whl",
            "HARNESS_CONDA_FORGE": f"{index.root}/conda",
        }

    def add_torch(self, version, cuda, tag=CP311, folder="simple", library=None, **more):
        name, content = wheel("torch", version, [f"{CUDNN}==9.99.0.1; os_name == 'posix'"], tag)
        content = io.BytesIO(content)
        with zipfile.ZipFile(content, "a") as archive:
            own = f"{version.partition('+')[0]}+cu{(cuda or '').replace('.', '')}"
            archive.writestr("torch/version.py", f"__version__ = {own!r}\ncuda: str = {cuda!r}\n")
            archive.writestr("torch/lib/libtorch_cuda.so", library or "")
        self.index.add_file("torch", name, content.getvalue(), folder=folder, **more)

    def add_conda(self, *builds):
        packages = {
            f"pytorch-{version}-{build}.conda": {
                "name": "pytorch",
                "version": version,
                "build": build,
                "build_number": 0,
                "depends": ["libcudnn >=9.1,<10"],
            }
            for version, build in builds
        }
        for subdir, listed in (("linux-64", packages), ("noarch", {})):
            data = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": listed}
            self.index.files[f"/conda/{subdir}/repodata.json"] = json.dumps(data).encode()

    def rows(self, table, **values):
        with (self.folder / f"{table}.csv").open() as file:
            return [row for row in csv.DictReader(file) if values.items() <= row.items()]

    def texts(self):
        return {path.name: path.read_text() for path in self.folder.iterdir()}


@pytest.fixture
def catalog(cli, index):
    return Catalog(cli, index)


def test_it_adds_what_the_indexes_list_and_keeps_what_they_can_not_tell(cli, index, catalog):
    catalog.add_torch("9.0.0", "13.2")
    for tag in ("cp312-cp312-linux_x86_64", "cp313-cp313t-linux_x86_64", "cp314-cp314-win_amd64"):
        catalog.add_torch("9.0.0", "13.2", tag)
    catalog.add_torch("9.0.0+cu130", "13.0", folder="whl/cu130")
    catalog.add_torch("0.1.6", "8.0", folder="whl/cu130")
    catalog.add_torch("9.1.0rc1", "13.2")
    catalog.add_torch("9.2.0", "13.2", yanked=True)
    catalog.add_torch("9.3.0", None)
    catalog.add_torch("1.2.0", "10.0", "cp38-cp38-manylinux1_x86_64")
    index.add(CUDNN, "9.99.0.1", tag=ANY_PYTHON)
    index.add("torchvision", "7.0.0", tag=CP311, requires=["torch (==9.0.0)"])
    needs = ["nvidia-cuda-runtime-cu12<13,>=12.9.1", "nvidia-cudnn-cu12>=9.99.0.1; extra == 'a'"]
    for version in ("9.0.0", "9.0.1"):
        index.add("tensorflow", version, tag=CP311, requires=needs)
        index.add("jax-cuda12-plugin", version, tag=CP311, requires=needs)
    before = catalog.texts()

    shown = cli("--dry-run").stdout
    assert catalog.texts() == before
    outcome = cli()
    assert (outcome.code, outcome.stdout) == (0, shown)
    added = "version 9.0.0; pythons 3.11 3.12; cudnn 9.99.0.1; cudnn_link wheel; sass ?; ptx ?"
    assert [line for line in shown.splitlines() if line.startswith("  ")] == [
        "  ~ 1.2.0 pypi 10.0: pythons +3.8",
        f"  + 9.0.0 pypi 13.2: {added}",
        "  + 9.0.0 pytorch 13.0: " + added.replace("9.0.0;", "9.0.0+cu130;").replace(" 3.12", ""),
        "  + 9.0.0: torchvision 7.0.0; torchaudio ?",
        f"  ~ {CUDNN}: versions +9.99.0.1",
        "  + 9.0: package tensorflow; cuda 12.9; cudnn 9.99; extra and-cuda; sass ?; ptx ?; unverified cuda cudnn",
        "  + 9.0.0 12: oldest_cuda 12.9; cudnn 9.99",
    ]
    assert "torch 9.3.0 on pypi names no CUDA" in shown
    after = catalog.texts()
    lost = set(before["torch_builds.csv"].splitlines()) - set(
        after["torch_builds.csv"].splitlines()
    )
    assert [line.split(",")[:2] for line in lost] == [["1.2.0", "pypi"]]
    [old] = catalog.rows("torch_builds", torch="1.2.0", channel="pypi")
    assert (old["pythons"], old["cudnn"], old["ptx"]) == ("2.7 3.5 3.6 3.7 3.8", "7.6.2", "5.0")
    assert catalog.rows("sources", key="index:pytorch")[0]["read"] == date.today().isoformat()
    assert "127.0.0.1" not in "".join(after.values())
    assert cli().stdout.startswith("No row changes.")
    assert catalog.texts() == after


def test_an_index_that_does_not_answer_is_named_and_changes_nothing(cli, index, catalog):
    catalog.add_torch("9.0.0", "13.2")
    before = catalog.texts()
    index.login = "someone:secret"
    outcome = cli()
    assert (outcome.code, catalog.texts()) == (3, before)
    for name in ("pypi", "pytorch", "conda-forge"):
        assert f"\n{name}: NOT READ, and its rows are left alone: " in outcome.stdout

    # Nor does one that fails half way.
    index.login = None
    index.add_file("tensorflow", f"tensorflow-9.0.0-{CP311}.whl", b"no zip")
    assert "the metadata of tensorflow-9.0.0" in cli().stdout
    assert catalog.texts() == before


def test_a_release_seen_only_on_pypi_has_its_other_builds_tried(cli, catalog, monkeypatch):
    def forget():
        tables.rows.cache_clear()
        torch.builds.cache_clear()

    def decides(**axes):
        forget()
        try:
            return torch.decides("9.0.0", StackRequest("x86_64", release="9.0.0", **axes))
        finally:
            forget()

    monkeypatch.setattr(tables, "FOLDER", catalog.folder)
    catalog.add_torch("9.0.0", "13.2")
    assert "pytorch: NOT READ" in cli().stdout
    assert decides()
    assert decides(cuda="13.0", channel="pypi")
    assert not decides(cuda="13.0")
    catalog.add_torch("9.0.0+cu132", "13.2", folder="whl/cu132")
    assert "~ 9.0.0 pypi 13.2: unverified -channel" in cli().stdout
    assert decides(cuda="13.0")


def test_targets_are_read_from_wheels_when_asked(cli, catalog):
    ptx = ".version 6.3\n.target sm_61\n"
    catalog.add_torch("1.7.1", "10.2", CP37, library=ptx)
    catalog.add_torch("9.0.0", "13.2", library=ptx)
    catalog.add_torch("9.1.0", "13.2", library=b"\x7fELF, but cut")
    shown = cli("--read-wheels").stdout
    assert [row["ptx"] for row in catalog.rows("torch_builds", torch="9.0.0")] == ["6.1"]
    assert [row["ptx"] for row in catalog.rows("torch_builds", torch="9.1.0")] == ["?"]
    assert "no targets could be read from torch-9.1.0" in shown
    assert "1.7.1 pypi" not in shown
    assert "~ 1.7.1 pypi 10.2: sass 3.7 5.0 6.0 7.0 7.5 -> none; ptx none -> 6.1" in (
        cli("--read=1.7.1").stdout
    )


def test_a_partial_mirror_of_conda_forge_only_widens_the_table(cli, catalog):
    later = ("9.0.0", "cuda130_mkl_py314_h1_0")
    catalog.add_conda(("2.5.1", "cuda124_py311h1_0"), ("2.5.1", "cpu_py311h1_0"), later)
    assert "+ 2.5.1 12.4: cudnn 9; pythons 3.11" in cli().stdout
    assert not catalog.rows("torch_conda_forge", torch="9.0.0")
    last = catalog.rows("torch_conda_forge")[-1]["torch"]
    cudas = [row["cuda"].replace(".", "") for row in catalog.rows("torch_conda_forge", torch=last)]
    catalog.add_conda(*((last, f"cuda{each}_py313h1_0") for each in cudas), later)
    assert "+ 9.0.0 13.0: cudnn 9; pythons 3.14" in cli().stdout


def test_the_metadata_of_a_real_wheel_is_read_without_downloading_it(tmp_path, capsys):
    wheels = Wheels(Context(settings_of({"home": tmp_path})))
    metadata = wheels.metadata(wheels.releases("torch")["1.13.1"])
    assert metadata.bound("nvidia-cudnn-cu11", "==") == "8.5.0.96"
    assert "cuda = '11.7'" in metadata.version_py
    assert "Downloading" not in capsys.readouterr().err
