"""Files that commit b2dcf7d wrote must open whole in every later release. Never write them again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from harness.core.model.scenario import Signature, Success
from harness.core.serialization import serialize
from harness.scenario.load import load
from harness.store import folder, format, journal, search

RELEASED = Path(__file__).with_name("schema_1")


def stored(name):
    return json.loads((RELEASED / name).read_text())


def assert_holds(new, old, where="the file"):
    """Later releases may add keys, but all that was stored must be there."""
    if isinstance(old, dict):
        for key in old:
            assert_holds(new[key], old[key], f"{where}.{key}")
    elif isinstance(old, list):
        for number, (one, other) in enumerate(zip(new, old, strict=True)):
            assert_holds(one, other, f"{where}.{number}")
    else:
        assert new == old, where


def written_again(folder):
    return json.loads(format.to_json(format.read(RELEASED / folder / "results.json")[0]))


def test_a_scenario():
    scenario = load(RELEASED / "scenario.yaml")
    assert (scenario.name, scenario.device, scenario.repeat) == ("stored", "cpu", 2)
    assert (scenario.timeout, scenario.network, scenario.env) == (60, True, {"PAUSE": "0"})
    assert scenario.command == ("python", "train.py", "--step={params.step}")
    assert sorted(scenario.files) == ["requirements.txt", "train.py"]
    assert (scenario.success, scenario.metrics) == (Success("Done"), {"loss": r"loss (\S+)"})
    assert scenario.failure == (
        Signature(exception="builtins.TimeoutError", text="too long"),
        Signature(regex=r"step \d+ diverged"),
        Signature(signal="SIGSEGV"),
        Signature(hang=True, silent_for=30),
    )


def test_a_scenario_and_its_lock_give_the_same_cells_and_stacks(cli, index):
    index.status = 503
    planned = cli("plan", RELEASED / "scenario.yaml", "--platform=x86_64", "--format=json").json
    results = stored("run/results.json")
    assert_holds(planned["locks"], results["locks"])
    keys = ("id", "axes", "stack", "expected")
    assert_holds(planned["cells"], [{key: cell[key] for key in keys} for cell in results["cells"]])


def test_results():
    assert_holds(written_again("run"), stored("run/results.json"))


def test_the_results_and_journal_of_a_killed_run():
    saved = stored("killed/results.json")["cells"]
    order, *logged = map(json.loads, (RELEASED / "killed/results.journal").read_text().splitlines())
    found = written_again("killed")
    assert len(logged) == 2
    assert_holds(found["cells"], [*saved, *logged])
    assert found["pending"] == order[len(found["cells"]) :]


def test_a_killed_run_resumes_from_an_upgraded_journal(tmp_path):
    shutil.copytree(RELEASED / "killed", tmp_path, dirs_exist_ok=True)
    before = format.read(tmp_path / "results.json")[0]
    cells = [cell for cell in before.cells if cell.fingerprint]
    for _ in range(2):
        with folder.opened(tmp_path, resume=True) as opened:
            assert [opened.earlier(cell.fingerprint) for cell in cells] == cells
        assert format.read(tmp_path / "results.json")[0] == before
    assert len(journal.read(tmp_path).batches[None]) == len(cells) >= 2


@pytest.mark.parametrize("name", ["search/search.json", "../search_schema_1.json"])
@pytest.mark.parametrize("moved_before_a_kill", [0, 3])
def test_the_state_of_a_search(tmp_path, name, moved_before_a_kill):
    shutil.copy(RELEASED / name, tmp_path / search.FILE_NAME)
    with folder.opened(tmp_path, resume=False) as opened:
        state = search.read(tmp_path)
        search.upgraded(opened, replace(state, batches=state.batches[:moved_before_a_kill]))
    with folder.opened(tmp_path, resume=False) as opened:
        search.write(tmp_path, search.upgraded(opened, search.read(tmp_path)))
    written = json.loads((tmp_path / search.FILE_NAME).read_text())
    assert (written["schema"], written["batches"]) == (2, [])
    batches = list(map(serialize, journal.read(tmp_path).batches[written["id"]]))
    assert_holds(written | {"schema": 1, "batches": batches}, stored(name))
