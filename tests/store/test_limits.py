"""A file that is too large, a device or an endless pipe is refused, and is never read whole."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.core import files
from harness.core.errors import BadInput
from harness.scenario.load import load
from harness.scenario.matrix import MAX_CELLS
from harness.stacks import lock_format
from harness.store import format, search

RESULTS = Path(__file__).with_name("schema_1") / "run/results.json"


def results_beside(journal):
    return format.read(
        Path(shutil.copy(RESULTS.parents[1] / "killed/results.json", journal.parent))
    )


def scenario_with(script):
    (script.parent / "case.yaml").write_text(f"script: {script.name}")
    return load(script.parent / "case.yaml")


READERS = {
    "results.json": format.read,
    "results.journal": results_beside,
    "search.json": lambda path: search.read(path.parent),
    "case.lock.json": lock_format.read,
    "book.ipynb": scenario_with,
    "script.py": scenario_with,
}


@pytest.mark.parametrize("name", READERS)
def test_a_file_past_the_limit_and_a_device(tmp_path, name):
    path = tmp_path / name
    path.touch()
    os.truncate(path, 5 * 10**9)
    with pytest.raises(BadInput, match=f"{name}: the file is over the limit of 4 GiB"):
        READERS[name](path)
    path.unlink()
    path.symlink_to("/dev/zero")
    with pytest.raises(BadInput, match=f"{name}(: this is a device| is not a readable file)"):
        READERS[name](path)


def test_a_pipe_is_read_up_to_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_PIPE_MIB", 1)
    with subprocess.Popen(["cat", RESULTS], stdout=subprocess.PIPE) as writer:
        assert format.read(Path(f"/dev/fd/{writer.stdout.fileno()}")) == format.read(RESULTS)
    with (
        subprocess.Popen(["yes"], stdout=subprocess.PIPE) as writer,
        pytest.raises(BadInput, match="more than the limit of 1 MiB; save it as a file"),
    ):
        format.read(Path(f"/dev/fd/{writer.stdout.fileno()}"))
    os.mkfifo(tmp_path / "unused")
    with pytest.raises(BadInput, match="not JSON"):
        format.read(tmp_path / "unused")


def test_the_largest_matrix_fits():
    per_cell = RESULTS.stat().st_size / len(format.read(RESULTS)[0].cells)
    assert 4 * per_cell * MAX_CELLS < files.MAX_FILE_GIB << 30
