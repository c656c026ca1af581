import json
from pathlib import Path

from harness.running import fingerprint
from harness.scenario.load import load
from tests.support.cli import ROOT

RELEASED = Path(__file__).with_name("search_schema_1.json")


def test_its_scenario_is_still_known_for_the_same():
    scenario = load(ROOT / "scenarios/integer_division.yaml")
    assert fingerprint.of_scenario(scenario) == json.loads(RELEASED.read_text())["code"]
