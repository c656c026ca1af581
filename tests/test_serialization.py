"""Our schemas for pydantic's core, held to those that pydantic itself makes."""

import json
import math
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from pydantic_core import ValidationError

from harness.core.model.attempt import Attempt, Fault
from harness.core.model.result import Results
from harness.core.model.scenario import MetricRule, Signature
from harness.core.model.stack import Package, Stack
from harness.core.serialization import deserialize, read_cached, serialize, write_cached
from harness.stacks.index import File, Project

STORED = json.loads((Path(__file__).parent / "store/results_schema_1.json").read_text())
ODD = [None, True, 1, 1.5, math.inf, "", "1", "passed", [], [1, 2], ["a"], {}, {"a": None}]


def places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from places(data[key], (*path, key))


def with_value(data, path, value):
    if not path:
        return value
    changed = data.copy()
    changed[path[0]] = with_value(data[path[0]], path[1:], value)
    return changed


def outcome(read, write, data):
    try:
        return write(read(data))
    except ValidationError as error:
        return [(each["loc"], each["msg"]) for each in error.errors()]


THEIRS = TypeAdapter(Results)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(list(places(STORED))), st.sampled_from(ODD))
def test_damaged_results_are_read_or_refused_as_pydantic_does(path, value):
    data = with_value(STORED, path, value)
    assert outcome(lambda each: deserialize(Results, each), serialize, data) == outcome(
        THEIRS.validate_python, lambda each: THEIRS.dump_python(each, mode="json"), data
    )


@pytest.mark.parametrize(
    "value",
    [
        Signature(silent_for=3, metric=MetricRule("seconds", "above", 2, {"torch": "1.6.0"})),
        Project(
            "a",
            (
                File(
                    "1", (("py3", "none"),), None, datetime(2020, 1, 2, tzinfo=timezone.utc), False
                ),
            ),
        ),
        Attempt(
            None, faults=(Fault("exception", messages=(("E", "\u00e9"),)),), settings={"a": [1]}
        ),
        Stack("x86_64", "3.8", (), (Package("a", "1", ("0",)),), sass=("7.5",)),
    ],
)
def test_a_value_is_written_as_pydantic_writes_it_and_comes_back(tmp_path, value):
    kind = type(value)
    assert json.dumps(serialize(value)) == json.dumps(
        TypeAdapter(kind).dump_python(value, mode="json")
    )
    write_cached(tmp_path / "value.json", value)
    assert read_cached(tmp_path / "value.json", kind) == value


def test_a_type_with_no_json_form_is_named():
    @dataclass
    class Holder:
        path: Path

    with pytest.raises(TypeError, match=r"Path.* can't be converted to JSON"):
        serialize(Holder(Path()))
