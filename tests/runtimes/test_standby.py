"""The next attempt's container starts beside the one that runs, and changes no answer."""

import json
import signal
import subprocess

import pytest

from tests.support.cli import wait_until
from tests.support.needs import shares_engines

pytestmark = shares_engines

WAITS_FOR_THE_TEST = """
    import os, time
    assert not os.path.exists("/tmp/used"), "another attempt had this container"
    open("/tmp/used", "w").close()
    with open("/meet/started", "a") as started:
        started.write("x")
    while not os.path.exists("/meet/go"):
        time.sleep(0.02)
    print("loss 1")
"""
TWO_CELLS = {"params": {"n": [1, 2]}}


class Held:
    """A run whose first attempt has begun, and waits."""

    def __init__(self, cli, *flags, **keys):
        self.engine, self.meet = cli.runtime, cli.folder / "meet"
        self.meet.mkdir()
        path = cli.write(WAITS_FOR_THE_TEST, mounts="meet:/meet:rw", **keys)
        self.process = cli.start(*cli.arguments(path, *flags))
        wait_until(lambda: (self.meet / "started").exists() or self.process.poll() is not None)

    def ask(self, *arguments):
        return subprocess.check_output([self.engine, *arguments], text=True).split()

    @property
    def containers(self):
        return self.ask("ps", "--all", "--quiet", "--filter=label=cuda-harness")

    @property
    def started(self):
        return len((self.meet / "started").read_text())

    def end(self):
        (self.meet / "go").touch()
        return [cell["verdict"] for cell in json.loads(self.process.communicate()[0])["cells"]]


@pytest.fixture
def hold(cli, use):
    held = []

    def start(*flags, engine="docker", **keys):
        use(engine)
        assert cli.run("pass").verdicts == ["passed"]
        held.append(Held(cli, *flags, **keys))
        return held[0]

    yield start
    for run in held:
        run.process.terminate()
        run.process.wait()


@pytest.mark.parametrize(
    ("engine", "keys"),
    [("docker", {"matrix": TWO_CELLS}), ("docker", {"repeat": 2}), ("podman", {"repeat": 2})],
)
def test_its_container_waits_and_its_code_does_not_start(hold, engine, keys):
    run = hold(engine=engine, **keys)
    wait_until(lambda: len(run.containers) == 2)
    assert run.started == 1
    assert set(run.end()) == {"passed"}
    assert (run.started, run.containers) == (2, [])


def test_one_that_died_while_it_waited_is_replaced(hold):
    run = hold(matrix=TWO_CELLS)

    def waiting():
        running = run.ask("ps", "--quiet", "--filter=label=cuda-harness")
        return [each for each in running if "snippet.py" not in run.ask("top", each)]

    wait_until(waiting)
    run.ask("rm", "--force", *waiting())
    assert (run.end(), run.started) == (["passed", "passed"], 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_none_outlasts_a_run_that_is_stopped(hold, number):
    run = hold(matrix=TWO_CELLS, repeat=2)
    wait_until(lambda: len(run.containers) == 3)
    run.process.send_signal(number)
    run.process.communicate()
    wait_until(lambda: not run.containers, 0 if number == signal.SIGINT else 60)
    assert run.started == 1


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        (["--no-build-ahead"], {}),
        (["--cache-limit=1t"], {}),
        ([], {"failure": {"hang": True}}),
        ([], {"metrics": {"loss": "loss (.*)"}}),
    ],
)
def test_none_beside_a_cell_that_is_timed_or_under_a_limit(hold, flags, keys):
    run = hold(*flags, matrix=TWO_CELLS, repeat=2, **keys)
    assert len(run.containers) == 1
    assert run.end() == ["passed", "passed"]
