import pytest


@pytest.fixture(autouse=True)
def in_venv(cli):
    cli.runtime = "venv"


def test_it_says_what_it_cannot_enforce(cli):
    assert "can't enforce `network: false`, `memory`" in cli.run("pass", memory="1g").stderr


def test_a_stack_that_the_code_changed_is_an_error_and_is_built_again(cli, index):
    index.add("tool", "6.0.0")
    matrix = {"packages.tool": "6.0.0"}
    snippet = """
        import os, tool
        site = os.path.dirname(tool.__path__[0])
        os.rename(site + "/tool-6.0.0.dist-info", site + "/tool-7.0.0.dist-info")
    """
    cell = cli.run(snippet, matrix=matrix).cell
    assert cell["verdict"] == "error"
    assert "tool 7.0.0, not 6.0.0" in cell["reason"]
    assert cli.run("import tool", matrix=matrix).verdicts == ["passed"]


def test_code_that_imports_torch_needs_a_torch_axis(cli):
    cell = cli.run("import torch").cell
    assert cell["verdict"] == "error"
    assert "add a `torch` axis" in cell["reason"]


def test_a_stack_for_another_machine_is_not_run(cli):
    other = {"x86_64": "aarch64", "aarch64": "x86_64"}[cli.env["HARNESS_PLATFORM"]]
    cell = cli.run("pass", f"--platform={other}").cell
    assert cell["verdict"] == "error"
    assert "pass --platform" in cell["reason"]
