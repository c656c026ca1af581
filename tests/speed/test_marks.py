"""A look at a built folder is saved only where an equal one was just taken."""

import time

import pytest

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


@pytest.mark.parametrize(
    ("name", "counts"),
    [("share/terminfo/x", False), ("share/other/x", True), ("lib/man/x.py", True)],
)
def test_only_what_holds_no_code_is_passed_over(built, name, counts):
    folder, mark, _ = built
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text("new")
    assert marks.if_intact(folder) == (None if counts else mark)
