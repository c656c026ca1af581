import sys
import uuid

import pytest

from tests.support.cli import wait_until


@pytest.fixture(autouse=True)
def in_venv(cli):
    cli.runtime = "venv"


def test_it_says_what_it_cannot_enforce(cli):
    assert "can't enforce `network: false`, `memory`" in cli.run("pass", memory="1g").stderr


def test_code_that_changes_its_stack_is_an_error_and_spoils_no_other_cell(cli, index):
    index.add("tool", "6.0.0", code=f"# {uuid.uuid4()}\n")
    for version in ("1.0.0", "2.0.0"):
        index.add("other", version)
    snippet = """
        import os, tool
        if os.environ["HARNESS_PARAM_PATCH"] == "true":
            open(tool.__file__, "a").write("raise SystemExit('patched')")
    """
    matrix = {"packages.other": ["1.0.0", "2.0.0"], "params.patch": [False, True, "again"]}
    outcome = cli.run(snippet, requires=["tool"], matrix=matrix)
    assert outcome.verdicts == ["passed", "error", "passed"] * 2
    assert "changed during the attempt" in outcome.cells[1]["reason"]


def test_nor_a_stack_that_is_built_ahead_from_the_changed_files(cli, index, home):
    index.add("tool", "6.1.0", code=f"# {uuid.uuid4()}\n")
    other = f"other{uuid.uuid4().hex[:8]}"
    for version in ("1.0.0", "2.0.0"):
        index.add(other, version)
    patched, answer = cli.folder / "patched", index.answer

    def the_second_comes_late(path, headers):
        if f"{other}-2.0.0" in path and list(cli.out.glob("results.json")):
            wait_until(patched.exists)
        return answer(path, headers)

    index.answer = the_second_comes_late
    snippet = f"""
        import glob, os, time, tool, {other} as other
        if other.__version__ == "1.0.0":
            open(tool.__file__, "a").write("raise SystemExit('patched')")
            open({str(patched)!r}, "w").close()
            found = "{home}/venvs/*/lib/*/site-packages/{other}-2.0.0.dist-info/../../../../harness-built"
            while not glob.glob(found):
                time.sleep(0.05)
    """
    matrix = {f"packages.{other}": ["1.0.0", "2.0.0"]}
    assert cli.run(snippet, requires=["tool"], matrix=matrix).verdicts == ["error", "passed"]


def test_a_change_to_the_shared_python_is_undone_too(cli):
    snippet = """
        import os, this
        if os.environ["HARNESS_PARAM_PATCH"] == "true":
            open(this.__file__, "a").write("raise SystemExit('patched')")
    """
    matrix = {"python": "3.13", "params.patch": [True, False]}
    assert cli.run(snippet, matrix=matrix).verdicts == ["error", "passed"]


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("PYTHONPATH=. python x.py", "reproduced"),
        ("python -I x.py", "reproduced"),
        ("{other} x.py", "error"),
        ("{other} -I x.py", "error"),
        ("python -c pass; {other} x.py", "error"),
        ("{other} {tool}; python x.py", "reproduced"),
    ],
)
def test_the_code_must_run_in_the_stacks_python(cli, line, verdict):
    (cli.folder / "x.py").write_text("{}[1]")
    (cli.folder / "tool.py").touch()
    command = ["sh", "-c", line.format(other=sys.executable, tool=cli.folder / "tool.py")]
    keys = {"files": ["x.py"], "failure": {"exception": "KeyError"}, "matrix": {"python": "3.11"}}
    assert cli.run(command=command, **keys).verdicts == [verdict]


def test_code_that_imports_torch_needs_a_torch_axis(cli):
    cell = cli.run("import torch").cell
    assert cell["verdict"] == "error"
    assert "add a `torch` axis" in cell["reason"]


def test_a_stack_for_another_machine_is_not_run(cli):
    other = {"x86_64": "aarch64", "aarch64": "x86_64"}[cli.env["HARNESS_PLATFORM"]]
    cell = cli.run("pass", f"--platform={other}").cell
    assert cell["verdict"] == "error"
    assert "pass --platform" in cell["reason"]


def test_a_stack_that_is_discarded_while_it_is_described_is_built_again(cli, index, tmp_path):
    once = str(tmp_path / f"once-{uuid.uuid4()}")
    code = f"""
import os, sys
if not os.path.exists({once!r}):
    open({once!r}, "w").close()
    os.remove(sys.prefix + "/harness-built")
"""
    index.add("jax", "0.4.1", requires=["jaxlib"], code=code)
    index.add("jaxlib", "0.4.1")
    outcome = cli.run("pass", matrix={"jax": "0.4.1"})
    assert outcome.verdicts == ["passed"], outcome.cell["reason"]
    assert outcome.stderr.count("Installing jax") == 2
