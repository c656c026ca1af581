"""How often a real slowdown is `reproduced`, and how often a stack is against itself.

Usage: python benchmarks/noise.py [flags of `harness run`]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

RUNS = 20
SCENARIO = Path(__file__).parents[1] / "scenarios/jsonschema_slowdown.yaml"


def reproduced(release: str, limit: str) -> str:
    scenario = yaml.safe_load(SCENARIO.read_text())
    del scenario["expect"]
    # The reference differs in a parameter that nothing reads, so it is really run beside the cell.
    scenario["matrix"] |= {"packages": {"jsonschema": release}, "params": {"run": [*range(RUNS)]}}
    scenario["failure"]["metric"]["of"]["params.run"] = "reference"
    scenario["failure"]["metric"]["above"] = limit
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "noise.yaml")
        path.write_text(yaml.safe_dump(scenario))
        command = ["run", path, "--format=json", "--out", Path(folder, "out"), *sys.argv[1:]]
        printed = subprocess.check_output([sys.executable, "-m", "harness", *command])
    verdicts = [cell["verdict"] for cell in json.loads(printed)["cells"]]
    return f"{verdicts.count('reproduced')} reproduced, {verdicts.count('passed')} passed"


if __name__ == "__main__":
    for release, limit in (("4.23.0", "1.5x"), ("3.2.0", "1.5x"), ("3.2.0", "1.01x")):
        print(f"jsonschema {release} against 3.2.0, above {limit}: {reproduced(release, limit)}")
