"""What a warm run does, by count. The times are the benchmarks' to measure."""

import re
import shlex
import shutil
import sys

import pytest

from tests.support.needs import shares_engines

NEVER_NEEDED = {
    *("requests", "pypi_simple", "urllib.request", "rattler", "regex", "rich.console", "pydantic"),
    *(
        "harness.investigate.bisect",
        "harness.investigate.triage",
        "harness.investigate.export",
        "harness.core.model.outcomes",
    ),
    *("harness.hosts.slurm", "harness.stacks.chooser", "harness.stacks.lock_format", "xml"),
    "jinja2",
}
COUNTING_WALKS = """
import sys
from harness.cli import main
from harness.runtimes import build_stamps
state = build_stamps._state
build_stamps._state = lambda folder: print("walks", folder.parent.name, file=sys.stderr) or state(folder)
from harness.runtimes import venv
venv._RECENT_SECONDS = 3600  # however slow this machine is
main()
"""


@pytest.fixture
def warm(cli, use):
    """Gives what runs three cells on one stack that is built."""

    def prepare(runtime):
        use(runtime)

        def run(cells=3):
            outcome = cli.run("pass", matrix={"params": {"n": list(range(cells))}})
            assert outcome.verdicts == ["passed"] * cells, outcome.stderr
            return outcome

        run(1)
        return run

    return prepare


@pytest.mark.parametrize("name", ["venv", pytest.param("docker", marks=shares_engines)])
def test_it_imports_only_what_it_uses(cli, warm, name):
    run = warm(name)
    cli.command[1:1] = ["-X", "importtime"]
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", run(1).stderr, re.MULTILINE))
    assert "harness.running.session" in imported
    assert imported & NEVER_NEEDED == set()


def test_a_stacks_files_are_looked_at_first_and_after_each_attempt(cli, warm):
    run = warm("venv")
    cli.command = [sys.executable, "-c", COUNTING_WALKS]
    said = run().stderr
    assert (said.count("walks pythons"), said.count("walks venvs")) == (4, 4)


@shares_engines
def test_the_engine_is_asked_three_things_and_then_runs_each_cell(cli, warm):
    run, calls = warm("docker"), cli.folder / "calls"
    real = shlex.quote(shutil.which("docker"))
    script = f'#!/bin/sh\necho "$1" >> {shlex.quote(str(calls))}\nexec {real} "$@"\n'
    folder = cli.project({"docker": script}, "bin")
    (folder / "docker").chmod(0o755)
    cli.env["PATH"] = f"{folder}:{cli.env['PATH']}"
    run()
    assert sorted(calls.read_text().split()) == ["image", "images", "info", *["run"] * 3]


def test_an_open_requirement_whose_page_has_not_changed_is_not_resolved_again(cli, index):
    index.add("mylib", "1.0")
    first = cli.plan(requires=["mylib"])
    cli.command[1:1] = ["-X", "importtime"]
    again = cli.plan(requires=["mylib"])
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", again.stderr, re.MULTILINE))
    assert again.cell == first.cell
    assert imported & NEVER_NEEDED == {"requests", "urllib.request"}
