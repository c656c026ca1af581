"""A small matrix that a test disturbs, and what must hold afterwards."""

import contextlib
import os
import re
import time
import uuid
from pathlib import Path

import pytest

from tests.support.cli import Outcome, is_running, wait_until
from tests.support.needs import shares_engines

# The last cell asks the index for a file, so that a test can hold it there.
SNIPPET = """
import lib, os, urllib.request
broken = (lib.__version__, os.environ["HARNESS_PARAM_N"]) == ("2.0", "2")
if broken:
    urllib.request.urlopen(os.environ["GATE"]).read()
assert not broken, "broken"
"""
CLEAN_TABLE = [
    ("1.0", "1", "passed", ""),
    ("1.0", "2", "passed", ""),
    ("2.0", "1", "passed", ""),
    ("2.0", "2", "reproduced", "AssertionError: broken"),
]
SECOND_WHEEL = "lib-2.0-"
GATE = "/gate"


class Trouble:
    def __init__(self, cli, index, temporary, engine=None):
        self.cli, self.index, self.temporary, self.engine = cli, index, temporary, engine
        self.mark = f"TROUBLE_{uuid.uuid4().hex}"
        # venv passes few variables on, and this is one.
        cli.env |= {"TMPDIR": str(temporary), "TZ": self.mark, "UV_HTTP_TIMEOUT": "600"}
        index.files[GATE] = b"open"
        self.renew()

    def renew(self, code=""):
        """With two stacks that no home or engine has yet."""
        salt = uuid.uuid4().hex[:7]  # A longer one would look like a token, and be private.
        for version in ("1.0", "2.0"):
            self.index.add("lib", version, folder=salt, code=f"# {salt}\n{code}")
        self.cli.env["UV_DEFAULT_INDEX"] = f"{self.index.root}/{salt}"
        self.scenario = self.cli.write(
            SNIPPET,
            matrix={"packages.lib": ["1.0", "2.0"], "params.n": [1, 2]},
            env={"GATE": self.index.root + GATE},
            network=True,
        )

    def start(self, *flags):
        return self.cli.start(*self.cli.arguments(self.scenario, *flags))

    def run(self, *flags):
        return self.cli(*self.cli.arguments(self.scenario, *flags))

    def start_until(self, part, *flags):
        """Gives the run once it is stuck on that file of the index."""
        if part != GATE:  # Locking reads a wheel too.
            assert self.cli("plan", self.scenario).code == 0
        self.index.fail(part, "stall")
        run = self.start(*flags)
        wait_until(lambda: self.index.stalling.is_set() or run.poll() is not None, 900)
        assert run.poll() is None, run.communicate()
        return run

    def processes(self):
        found = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if self.mark.encode() in Path(f"/proc/{pid}/environ").read_bytes() and is_running(
                    pid
                ):
                    found[int(pid)] = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")[:200]
        return found

    def leftovers(self):
        containers = self.engine.containers() if self.engine else []
        building = self.engine.installers() if self.engine else []
        folders = [path.name for path in self.temporary.iterdir() if path.name != ".ballast"]
        return [*self.processes().values(), *containers, *building, *folders]

    def assert_nothing_is_left(self):
        deadline = time.monotonic() + 90
        while (left := self.leftovers()) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert left == [], left

    def assert_it_recovers(self, disturbed):
        self.assert_nothing_is_left()
        self.assert_it_resumes(disturbed)

    def assert_it_resumes(self, disturbed):
        """No verdict of the disturbed run is false or lost, and `--resume` completes the table."""
        announced = len(re.findall(r"^\[\d/4\] .*: (passed|failed)", disturbed.stderr, re.M))
        if (self.cli.out / "results.json").exists():
            saved = table(self.cli("report", self.cli.out, "--format=json"))
            answers = [row for row in saved if row[2] != "error"]
            assert set(answers) <= set(CLEAN_TABLE)
        else:
            answers = []
        assert len(answers) >= announced
        self.index.mend()
        resumed = self.run("--resume")
        assert (resumed.code, table(resumed)) == (0, CLEAN_TABLE), resumed.stderr
        assert resumed.stderr.count("kept from before") == len(answers)
        self.assert_nothing_is_left()


def table(outcome):
    return [(*cell["axes"].values(), cell["verdict"], cell["reason"]) for cell in outcome.cells]


def ended(run):
    stdout, stderr = run.communicate()
    assert "Traceback (most recent call last)" not in stderr, stderr
    return Outcome(run.returncode, stdout, stderr)


def errors(outcome):
    found = [cell["reason"] for cell in outcome.cells if cell["verdict"] == "error"]
    assert (outcome.code, bool(found)) == (3, True), outcome.stderr
    return found


# For a fault that takes the same way through the harness in both.
docker_when_full = pytest.mark.parametrize(
    "trouble",
    ["venv", pytest.param("docker", marks=[shares_engines, pytest.mark.full])],
    indirect=True,
)


def only_in(runtime):
    """For a test of `trouble` that is about one runtime, or the same in both."""
    marks = [shares_engines] if runtime == "docker" else []
    return pytest.mark.parametrize("trouble", [pytest.param(runtime, marks=marks)], indirect=True)
