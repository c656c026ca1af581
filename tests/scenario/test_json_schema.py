import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from harness.core.errors import BadInput
from harness.core.model.verdict import Verdict
from harness.scenario import axes, json_schema, schema
from harness.scenario.document import parse
from harness.scenario.load import from_document
from tests.support.cli import ROOT

SCHEMA = json_schema.build()
CODE = "snippet: pass\n"


class Editor(yaml.SafeLoader):
    """YAML 1.2's types, as editors have them. Other checkers have PyYAML's, those of 1.1."""

    yaml_implicit_resolvers = {}  # noqa: RUF012


for tag, pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "float": r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?",
    "merge": "<<",
}.items():
    Editor.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"({pattern})$"), None)


def flagged(text, loader=Editor):
    # By way of JSON, since checkers make text of dates and keys.
    data = json.loads(json.dumps(yaml.load(text, loader), default=str))
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(data)]


def loads(text):
    try:
        from_document(parse(ROOT / "tests/real_stacks/extension/case.yaml", text))
    except BadInput:
        return False
    return True


def test_it_is_a_schema_of_draft_7():
    Draft7Validator.check_schema(SCHEMA)


def test_the_command_prints_the_file_at_the_root(cli):
    assert cli("schema", "--format", "json").stdout == (
        (ROOT / "scenario.schema.json").read_text()
    ), "run `harness schema > scenario.schema.json`"


def maps(shape):
    if isinstance(shape, dict):
        yield shape
        shape = list(shape.values())
    for each in shape if isinstance(shape, list) else ():
        yield from maps(each)


def test_every_key_and_axis_has_a_description():
    described = set()
    for section in (each for each in maps(SCHEMA) if each.get("additionalProperties") is False):
        for key, shape in section.get("properties", {}).items():
            name = shape.get("$ref", "").removeprefix("#/definitions/")
            assert SCHEMA["definitions"].get(name, shape)["description"], key
            described.add(key)
    keys = {key for model in schema.Section.__subclasses__() for key in model.key_names()}
    assert described == {*keys, *axes.SINGLE, *axes.GROUPS, "include", "exclude", "verdict"}


def test_editors_have_the_words_to_offer():
    offered = {word for shape in maps(SCHEMA) for word in shape.get("enum", ())}
    assert offered >= {
        *map(str, Verdict),
        "failed",
        "any",
        *axes.named("channel").choices,
        "gpu",
        "cpu",
        "SIGSEGV",
    }


@pytest.mark.parametrize("path", sorted(ROOT.glob("scenarios/*.yaml")), ids=lambda p: p.stem)
def test_each_ready_scenario_is_accepted(path):
    assert flagged(path.read_text(encoding="utf-8")) == []


def test_each_scenario_in_the_docs_is_accepted():
    seen = 0
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for text in re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text(encoding="utf-8")):
            keys = yaml.load(text, Editor)
            # Workflows are YAML too.
            if isinstance(keys, dict) and 2 * len(keys.keys() & SCHEMA["properties"]) > len(keys):
                code = "" if keys.keys() & {"snippet", "script", "command"} else CODE
                assert flagged(code + text) == [], page.name
                seen += 1
    assert seen > 3


GOOD = """
schema: 1
{schema: '1', name: 2024, description: '', report: 587, script: null}
{device: CUDA, network: yes, repeat: '3', gpu_count: 2.0}
{network: true, memory: 1.5GiB, shm_size: 1000000}
{timeout: 5m, control_timeout: 0.5}
{timeout: 1e3, control_timeout: 2 min, success: {survives: 1}}
{files: ., requires: scipy, setup: true, build: [make, true], base_image: 'ubuntu:22.04'}
{project: ., mounts: '..:data'}
env: {A: 1, B: null, C: true, D: 0.5, E: ''}
toolkit: true
toolkit: 12.4
toolkit: 12.0
toolkit: cu124
toolkit: off
success: {text: 100}
failure: {}
failure: {text: 404, regex: a+, exception: torch.cuda.OutOfMemoryError, signal: null}
failure: [{signal: SIGSEGV}, {signal: segv}, {signal: 6}, {signal: '11'}]
failure: [{hang: true}, {hang: no}, {hang: {}}, {hang: {silent_for: 2m}}]
failure: {output: {differs_from: {python: 3.10}, rtol: 1e-4, atol: 0}}
failure: {metric: {name: seconds, above: 60, below: null}}
{metrics: {loss: 'loss (.+)'}, failure: {metric: {name: loss, below: -1.5e-3}}}
failure: {metric: {name: seconds, above: 1.5x, of: {python: [3.9]}}}
matrix: {python: 3.10, torch: [2, 1.13, 1.2.0, v1.4.0, 2.x, '>=1.4,<1.8', 2.1.0+cu118]}
matrix: {torch: [latest, Nightly, 2024-11-01, 2024-11-01..2024-11-08, 2.6.0.dev20241101]}
matrix: {torch: 'https://example.invalid/torch-1.4.0-cp37-cp37m-linux_x86_64.whl'}
matrix: {jax: 0.4.30, cuda: [cu118, 12.1], cudnn: 9, driver: [550, '>=535'], gpu: [H100, 4090]}
matrix: {channel: [pypi, PyPI, conda_forge], image: 'nvidia/cuda:12.1.0-base', include: null}
matrix: {packages: {numpy: 2.0, zope.interface: ['>5']}, packages.nvidia-nccl-cu12: 2.20.5}
matrix: {env: {A: [null, 1], B: null}, env.C: x, params: {on: [true, 1e-3, ''], b: a}}
matrix: {params.a: [1, 2], exclude: {params.a: 1}, include: [{params: {a: 3}}]}
matrix: {include: [&a {torch: 1.2.0}, {<<: *a, python: 3.6}], exclude: []}
expect: {verdict: [Passed, untested]}
expect: [{verdict: any}, {python: '<3.9', channel: pypi, verdict: reproduced}]
expect: {verdict: failed}
"""
BAD = """
timeot: 5
torch: 1.2.0
script: setup.py
schema: 2
name: ''
name: [a]
device: tpu
network: maybe
repeat: 0
repeat: 1.5
repeat: many
gpu_count: 0
timeout: 0
timeout: 5 minutes
timeout: true
memory: lots
memory: 8
toolkit: newest
files: [[a]]
env: [A=1]
env: {A-B: 1}
env: {A: [1, 2]}
metrics: {loss: 'no group'}
metrics: {1st: (a)}
success: done
success: {txt: done}
failure: boom
failure: [{txt: a}]
failure: {exception: 'RuntimeError: x'}
failure: {signal: SIGNOPE}
failure: {signal: 99}
failure: {hang: 30}
failure: {hang: {silent: 30}}
failure: {output: {rtol: 1}}
failure: {output: {differs_from: {}}}
failure: {output: {differs_from: {python: 3.9}, atol: -1}}
failure: {metric: {above: 1}}
failure: {metric: {name: seconds}}
failure: {metric: {name: seconds, above: 2, below: 1}}
failure: {metric: {name: seconds, above: twice}}
failure: {metric: {name: seconds, above: 2x, of: {pyton: 3.9}}}
matrix: [torch]
matrix: {pytorch: 1.2.0}
matrix: {numpy: 2.0.0}
matrix: {torch: []}
matrix: {torch: null}
matrix: {torch: lastest}
matrix: {python: latest}
matrix: {cudnn: true}
matrix: {channel: pip}
matrix: {packages: [numpy]}
matrix: {package.numpy: 2}
matrix: {params: {a-b: 1}}
matrix: {params.a: [null]}
matrix: {include: [{}]}
matrix: {torch: 1.2.0, exclude: [{torhc: 1.2.0}]}
expect: passed
expect: [{python: 3.7}]
expect: {verdict: pased}
expect: {verdict: []}
expect: {verdict: passed, pyton: 3.7}
"""


def with_code(line):
    return f"{{snippet: pass, {line[1:]}" if line.startswith("{") else CODE + line


@pytest.mark.parametrize(
    "text",
    [
        *map(with_code, GOOD.strip().splitlines()),
        "script: setup.py",
        "command: pytest",
        "command: [sleep, 1, true, '']",
        CODE + "".join(f"{key}:\n" for key in SCHEMA["properties"] if key != "snippet"),
    ],
)
def test_what_the_loader_accepts_is_not_flagged(text):
    assert loads(text)
    assert flagged(text) == flagged(text, yaml.SafeLoader) == []


@pytest.mark.parametrize(
    "text",
    [
        *map(with_code, BAD.strip().splitlines()),
        "name: no code",
        "snippet:",
        "command: []",
        "command: python train.py",
        "- snippet: pass",
    ],
)
def test_mistakes_are_flagged(text):
    assert not loads(text)
    assert flagged(text)


PLACES = [
    *(f"{key}: %s" for key in SCHEMA["properties"] if key != "snippet"),
    *(f"failure: {{{key}: %s}}" for key in schema.FailureSection.key_names()),
    *(f"success: {{{key}: %s}}" for key in schema.SuccessSection.key_names()),
    *(f"matrix: {{{axis}: %s}}" for axis in (*axes.SINGLE, *axes.GROUPS, "include", "exclude")),
    *(f"matrix: {{{group}.a: %s}}" for group in axes.GROUPS),
    "failure: {metric: {name: seconds, above: %s}}",
    "failure: {output: {differs_from: {python: 3.9}, rtol: %s}}",
]
VALUES = ["null", "''", "a", ".", "true", "False", "on", "0", "1", "'1'", "12", "3.10", "1e-3"]
VALUES += ["-1", "100000", "5m", "8g", "latest", "'>=1'", "2024-11-01", "{}", "{a: 1}", "[]"]


@pytest.mark.parametrize("place", PLACES)
def test_no_value_that_loads_is_flagged(place):
    texts = (CODE + place % written for value in VALUES for written in (value, f"[{value}]"))
    assert [text for text in texts if loads(text) and flagged(text)] == []
