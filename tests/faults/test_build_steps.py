"""A crash of the engine can catch a step of the classic builder in any state."""

import json
import os
import subprocess

import pytest

from tests.support.cli import wait_until
from tests.support.trouble import CLEAN_TABLE, SECOND_WHEEL, ended, only_in, table

pytestmark = only_in("docker")

ONE_STACK = "--only=packages.lib=2.0"


class Crashed:
    """An engine that died in a step. Those moments that are too short to aim at are copies of it."""

    def __init__(self, trouble):
        self._address = trouble.engine.address
        trouble.cli.env["DOCKER_BUILDKIT"] = "0"
        run = trouble.start_until(SECOND_WHEEL, ONE_STACK)
        # `inspect` waits for a start that is under way, and so for its record on the disk.
        [self.step] = trouble.engine.containers()
        assert self.docker("inspect", "--format={{.State.Status}}", self.step) == "running\n"
        trouble.engine.kill()
        ended(run)
        trouble.engine.start()
        [facts] = json.loads(self.docker("inspect", self.step))
        self._image, script = facts["Image"], facts["Config"]["Cmd"][-1]
        self.mark = script.partition(" && ")[0]
        self.add("not-started", script, "create")
        self.add("not-stored", f"{self.mark} && true")
        self.add("failed", f"{self.mark} && false")
        self.add("a-label", "#(nop) LABEL a=b", "create")

    def docker(self, *arguments):
        command = ["docker", f"--host={self._address}", *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def add(self, name, script, *how):
        flags = [f"--name={name}", "--network=none"]
        self.docker(*(how or ["run"]), *flags, self._image, "/bin/sh", "-c", script)
        assert self.docker("inspect", "--format={{.Name}}", name) == f"/{name}\n"


@pytest.fixture(autouse=True)
def empty_afterwards(trouble):
    yield
    trouble.engine.remove_containers()


def test_the_next_build_removes_the_steps_and_spares_what_is_in_use(trouble):
    crashed = Crashed(trouble)
    crashed.add("users-new", "true", "create")
    crashed.add("users-killed", "exit 255")
    crashed.add("other-home-running", f"{crashed.mark} && sleep 900", "run", "--detach")
    crashed.add("other-home-starting", f"{crashed.mark} && true", "create")
    trouble.index.stalling.clear()
    resumed = trouble.start("--resume", ONE_STACK)
    wait_until(trouble.index.stalling.is_set, 900)
    assert crashed.step not in trouble.engine.containers()
    crashed.docker("start", "--attach", "other-home-starting")
    trouble.index.mend()
    assert table(ended(resumed)) == CLEAN_TABLE[2:]
    spared = {"users-new", "users-killed", "other-home-running", "other-home-starting"}
    wait_until(lambda: set(trouble.engine.containers()) <= spared)
    assert set(trouble.engine.containers()) == spared


def test_a_prune_removes_those_of_a_run_that_is_never_resumed(trouble, move_home, tmp_path):
    move_home(tmp_path / "home")
    Crashed(trouble).add("users", "true", "create")
    for record in tmp_path.glob("home/ledger/*.json"):
        os.utime(record, (0, 0))
    assert trouble.cli.run("pass").code == 0  # So the layers that other tests share stay.
    assert trouble.cli("cache", "prune", "--older-than=1d", "--runtime=docker").code == 0
    assert trouble.engine.containers() == ["users"]
