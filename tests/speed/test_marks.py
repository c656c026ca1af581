"""A look at a built folder is saved only where an equal one was just taken."""

import os
import time

import pytest

from harness.files import digest
from harness.runtimes import marks


@pytest.fixture
def built(tmp_path):
    folder = tmp_path / "stack"

    def fill():
        (folder / "lib").mkdir(parents=True)
        (folder / "lib/code.py").write_text("1")

    before = time.monotonic()
    return folder, marks.create(folder, fill), before


def test_a_look_from_before_an_attempt_ended_hides_no_change(built):
    folder, mark, before = built
    (folder / "lib/code.py").write_text("22")
    assert marks.if_intact(folder, since=before) == mark
    assert marks.if_intact(folder, since=time.monotonic()) is None
    assert marks.if_intact(folder, since=before) is None


def test_no_look_stands_for_a_folder_that_was_pruned_or_built_again(built):
    folder, _, before = built
    (folder / "harness-built").write_text("another build")
    assert marks.if_intact(folder, since=before) is None
    (folder / "harness-built").unlink()
    assert marks.if_intact(folder, since=before) is None


def test_a_mark_of_an_earlier_release_still_holds(tmp_path):
    files = [tmp_path / "bin/tool", tmp_path / "share/man/tool.1"]
    for path in [*files, tmp_path / "lib/__pycache__/code.pyc"]:
        path.parent.mkdir(parents=True)
        path.write_text("123")
        os.utime(path, (5.5, 5.5))
    mark = f"{digest([[str(path), 3, 5] for path in files])} 0a1b"
    (tmp_path / "harness-built").write_text(mark)
    assert marks.if_intact(tmp_path) == mark
