import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.stand_ins.driver import StandInDriver, compile_library
from tests.support.cli import ROOT, Cli
from tests.support.index import LocalIndex
from tests.support.needs import BASE, missing

ENGINES = ("docker", "podman")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """One for all tests, so that Pythons and stacks are built once."""
    if kept := os.environ.get("HARNESS_TESTS_HOME"):
        yield Path(kept)
        return
    folder = tmp_path_factory.mktemp("home")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def cli(tmp_path, home):
    return Cli(tmp_path, home)


@pytest.fixture
def index(cli):
    """A local index, which `cli` then uses."""
    index = LocalIndex()
    cli.env |= index.env | {"HARNESS_BUILD_NETWORK": "host"}
    yield index
    index.close()


def _succeeds(*command, env=None):
    return (
        shutil.which(command[0])
        and not subprocess.run(command, capture_output=True, env=env).returncode
    )


def _engine(name, env=None):
    if not _succeeds(name, "info", env=env):
        missing(name, f"no {name} engine answers")
    if _succeeds(name, "image", "inspect", BASE, env=env):
        return name
    if _succeeds("docker", "image", "inspect", BASE):
        image = subprocess.check_output(["docker", "save", BASE])
        subprocess.run([name, "load"], input=image, check=True, env=env)
    elif shutil.which("mmdebstrap"):
        subprocess.run([ROOT / "scripts/base-image.sh", name], check=True, env=env)
    return name


@pytest.fixture(scope="session")
def docker():
    return _engine("docker")


@pytest.fixture(scope="session")
def podman():
    return _engine("podman")


@pytest.fixture
def use(request, cli):
    """Call it to make `cli` run in a runtime. It skips where that engine is missing."""

    def use(name):
        cli.runtime = request.getfixturevalue(name) if name in ENGINES else name
        cli.env["HARNESS_BUILD_NETWORK"] = "host"
        return name

    return use


@pytest.fixture(params=ENGINES)
def engine(request, use):
    return use(request.param)


@pytest.fixture(params=[*ENGINES, "venv", "current"])
def runtime(request, use):
    return use(request.param)


@pytest.fixture(scope="session")
def stand_in_library(tmp_path_factory):
    if not shutil.which("gcc"):
        missing("gcc", "the stand-in driver needs gcc")
    return compile_library(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def stand_in(cli, stand_in_library):
    """Call it to give `cli` a stand-in driver."""

    def install(**machine):
        driver = StandInDriver(stand_in_library, cli.folder / "driver", **machine)
        cli.env |= driver.env
        cli.env.pop("CUDA_VISIBLE_DEVICES", None)
        return driver

    return install


@pytest.fixture(scope="session")
def hooked_docker(tmp_path_factory):
    """A second real engine, with the stand-in hook on its PATH. Gives its address and the hook's folder."""
    if os.geteuid() != 0 or not shutil.which("dockerd"):
        missing("docker", "starting an engine takes root and dockerd")
    folder = tmp_path_factory.mktemp("hook")
    hook = Path(shutil.copy(ROOT / "tests/stand_ins/nvidia-container-runtime-hook", folder))
    hook.write_text(hook.read_text().replace("/usr/bin/env python3", sys.executable))
    with subprocess.Popen(
        [ROOT / "scripts/with-dockerd.sh", "sh", "-c", 'echo "$DOCKER_HOST"; cat'],
        env={**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        address = process.stdout.readline().strip()
        assert address, "dockerd did not start"
        _engine("docker", {**os.environ, "DOCKER_HOST": address})
        yield address, folder
