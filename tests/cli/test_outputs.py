"""An output replaces only a file of its own kind, or an empty one."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from harness.cli.output import check_reports, show_and_report
from harness.core.errors import BadInput, HarnessError
from harness.core.model.host import HostFacts
from harness.core.model.result import Results
from harness.core.model.verdict import Verdict
from harness.reports import formats
from harness.store import folder, format
from tests.support.cli import contents

RELEASED = Path(__file__).parents[1] / "store/schema_1"
RESULTS = format.read(RELEASED / "run/results.json")[0]
MINE = {
    ".txt": "torch==2.3.0\n\nfailed builds go here\n",
    ".md": "# Notes\n\nMade by `harness` 0.1.0.\n",
    ".html": "<!doctype html><title>harness report</title>",
    ".xml": '<?xml version="1.0"?>\n<testsuites name="pytest tests"/>',
    ".csv": "scenario,id,loss\na,1,0.5\n",
    ".json": '{"cells": [], "nbformat": 4}',
}


def variety():
    yield RESULTS
    yield replace(RESULTS, host=HostFacts(problem="no driver", advice="Install one."))
    yield Results("run", ())
    yield Results("run", (), pending=("a",), host=HostFacts(problem="no driver"))
    yield format.read(RELEASED / "killed/results.json")[0]
    wide = {f"params.{name * 30}": name for name in "abc"}
    for verdict in (None, *Verdict):
        cells = [
            replace(cell, verdict=verdict, axes=dict.fromkeys(wide, cell.id))
            for cell in RESULTS.cells
        ]
        yield replace(RESULTS, cells=tuple(cells))


@pytest.mark.parametrize("suffix", formats.BY_SUFFIX)
def test_a_report_replaces_its_own_kind_and_no_other(tmp_path, suffix):
    path = tmp_path / f"report{suffix}"
    for text in ("", *(formats.render(formats.of_file(path), r, None) for r in variety())):
        for line_end in ("\n", "\r\n"):
            path.write_text(text, "utf-8", newline=line_end)
            check_reports([path])
    others = [formats.of_file(Path(f"a{each}")) for each in formats.BY_SUFFIX if each != suffix]
    for text in (
        MINE.get(suffix, "mine"),
        *(formats.render(name, RESULTS, None) for name in others),
    ):
        path.write_text(text, "utf-8")
        with pytest.raises(BadInput, match="is not a report of the harness, and was left as it is"):
            check_reports([path])


def test_the_first_releases_reports_are_of_their_own_kind():
    paths = [*(RELEASED / "reports").iterdir(), RELEASED / "run/results.json"]
    assert len(paths) == 5
    check_reports(paths)


def test_a_report_is_refused_before_anything_runs(cli):
    (cli.folder / "requirements.txt").write_text("six\n")
    outcome = cli.run("pass", "--report=requirements.txt")
    assert (outcome.code, cli.out.exists()) == (2, False)
    assert (cli.folder / "requirements.txt").read_text() == "six\n"


def test_a_report_in_the_project_is_no_change_to_it(cli):
    cli.project({"t.py": "pass"})
    flags = ("--resume", "--report=project/r.xml")
    first, second = (cli.run(None, *flags, project="project", script="project/t.py") for _ in "ab")
    assert (first.verdicts, second.cells) == (["passed"], first.cells)


def test_a_file_that_appears_during_the_run_stays_and_costs_no_other_report(tmp_path, capsys):
    mine, pipe, link, target = (tmp_path / f"{name}.md" for name in "abcd")
    mine.write_text("mine")
    os.mkfifo(pipe)
    target.touch()
    link.symlink_to(target)
    with pytest.raises(HarnessError, match=r"(?s)a\.md is not a report.*b\.md is not a report"):
        show_and_report(RESULTS, "markdown", tmp_path, [mine, pipe, link], False)
    assert (mine.read_text(), pipe.is_fifo(), link.is_symlink()) == ("mine", True, True)
    assert target.read_text("utf-8") == capsys.readouterr().out


@pytest.mark.parametrize(
    "name", ["results.json", "results.previous.json", "results.journal", ".lock"]
)
def test_a_runs_folder_keeps_the_users_files(tmp_path, name):
    (tmp_path / name).write_text('["mine"]')
    with pytest.raises(BadInput, match="left as it is"), folder.opened(tmp_path, resume=False):
        pass
    assert (tmp_path / name).read_text() == '["mine"]'
    (tmp_path / name).write_text("")
    for _ in range(3):
        with folder.opened(tmp_path, resume=False) as opened:
            opened.save(RESULTS)
    assert format.read(tmp_path / "results.json")[0] == RESULTS


@pytest.mark.parametrize(("command", "flags"), [("triage", []), ("bisect", ["--axis=params.n"])])
def test_an_outcome_replaces_only_its_own_kind(cli, command, flags):
    file = cli.project({f"{command}.json": "{}"}, "out") / f"{command}.json"
    path = cli.write("pass", matrix={"params.n": [1, 2]})
    arguments = cli.arguments(path, *flags, command=command)
    assert (cli(*arguments).code, contents(cli.out)) == (2, {file.name: b"{}"})
    file.write_text(json.dumps({"schema": 1, "kind": command, "cells": []}))
    assert cli(*arguments).code == 0
    assert json.loads(file.read_text())["cells"]


def test_render_keeps_an_edited_file_and_renews_the_others(cli):
    render = ("render", cli.write("pass", matrix={"python": "3.11"}), "--out", cli.out)
    dockerfile = Path(cli(*render).stdout.strip(), "Dockerfile")
    assert cli(*render, "--base-image=mine:1").code == 0
    assert "BASE_IMAGE=mine:1" in dockerfile.read_text()
    dockerfile.write_text(dockerfile.read_text() + "RUN true\n")
    before = contents(cli.out)
    outcome = cli(*render)
    assert (outcome.code, contents(cli.out)) == (2, before)
    assert str(dockerfile) in outcome.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "init file",
        "import report.txt --out file",
        "lock case.yaml --out file",
        "plan --python 3.11 --save file -- python t.py",
    ],
)
def test_other_outputs_replace_an_empty_file_alone(cli, arguments):
    cli.write("pass", matrix={"python": "3.11"})
    cli.project({"report.txt": "torch 1.13.1\nRuntimeError: CUDA error", "file": "mine"}, ".")
    file = cli.folder / "file"
    assert (cli(*arguments.split()).code, file.read_text()) == (2, "mine")
    file.write_text("")
    assert cli(*arguments.split()).code == 0
    assert file.read_text()
