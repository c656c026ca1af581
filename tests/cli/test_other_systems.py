"""What can be checked of macOS, Windows and Colab from Linux."""

import json
import sys

import pytest

from harness.scenario.load import load
from tests.support.cli import ROOT

# The libraries are imported first, since they choose their own parts by the platform.
AS_IF = """
import sys
import click, filelock, jinja2, platformdirs, pydantic, pypi_simple, rich.console, subprocess, uv, yaml
path = uv.find_uv_bin()
uv.find_uv_bin = lambda: path
sys.platform = {platform!r}
sys.modules.update(dict.fromkeys(["pwd", "grp", "fcntl", "resource", "termios"]))
from harness.cli import main
main()
"""


@pytest.mark.parametrize(("platform", "needs"), [("darwin", "Colab"), ("win32", "WSL2")])
def test_plan_and_render_need_no_linux_and_run_says_what_it_needs(cli, index, platform, needs):
    index.add("lib", "1.0")
    path = cli.write("pass", requires=["lib", "absent; sys_platform != 'linux'"])
    on_linux = cli("plan", path, "--format=json").json["locks"]
    cli.command = [sys.executable, "-c", AS_IF.format(platform=platform)]
    assert cli("render", path, "--out=stacks", "--format=json").json["locks"] == on_linux
    refused = cli("run", path, "--out", cli.out)
    assert (refused.code, needs in refused.stderr, cli.out.exists()) == (2, True, False)


def test_the_colab_notebook_holds_a_sound_scenario_and_sound_commands(cli):
    cells = json.loads((ROOT / "docs/colab.ipynb").read_text())["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    [scenario] = [each.partition("\n")[2] for each in sources if each.startswith("%%writefile")]
    (cli.folder / "scenario.yaml").write_text(scenario)
    assert load(cli.folder / "scenario.yaml").failure
    cli.write("pass", file="scenario.yaml")
    commands = [each.split()[1:] for each in sources if each.startswith("!harness")]
    assert [cli(*command).code for command in commands] == [0, 0]
