import json
import shutil
from pathlib import Path

from harness.running import fingerprint
from harness.scenario.load import load
from harness.store import search
from tests.support.cli import ROOT

RELEASED = Path(__file__).with_name("search_schema_1.json")


def test_schema_1_opens_whole(tmp_path):
    shutil.copy(RELEASED, tmp_path / search.FILE_NAME)
    search.write(tmp_path, search.read(tmp_path))
    stored = json.loads(RELEASED.read_text())
    written = json.loads((tmp_path / search.FILE_NAME).read_text())
    for old, new in zip(stored.pop("batches"), written["batches"], strict=True):
        assert old.items() <= new.items()
    assert stored.items() <= written.items()


def test_its_scenario_is_still_known_for_the_same():
    scenario = load(ROOT / "scenarios/integer_division.yaml")
    assert fingerprint.of_scenario(scenario) == json.loads(RELEASED.read_text())["code"]
