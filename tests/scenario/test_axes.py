from dataclasses import dataclass, fields
from pathlib import Path

import pytest

from harness.cli import main
from harness.core.model.axes import AXES, FLAGS, FRAMEWORKS, variable_of
from harness.core.model.result import StackFacts
from harness.core.model.stack import LockFile, StackRequest
from harness.probe.frameworks import probe_of
from harness.scenario import axes
from harness.scenario.axes.base import Axis
from harness.stacks import lock_file
from harness.stacks.frameworks import BY_NAME


@pytest.mark.parametrize("name", AXES)
def test_each_axis_has_a_class_with_a_description(name):
    assert axes.named(name).description


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_each_framework_has_both_modules_and_a_key_in_results(name):
    assert BY_NAME[name].name == name
    assert callable(probe_of(name).describe)
    assert callable(probe_of(name).warm_up)
    assert name in {field.name for field in fields(StackFacts)}


def test_no_axis_takes_the_flag_of_another_option():
    for command in main.commands.values():
        flags = [flag for parameter in command.params for flag in parameter.opts]
        assert all(flags.count(f"--{name}") <= 1 for name in FLAGS)


def test_the_registry_names_each_variable():
    names = ("env.Path", "params.size", "packages.numpy", "torch", "unknown")
    assert [*map(variable_of, names)] == ["Path", "HARNESS_PARAM_SIZE", None, None, None]


@pytest.mark.parametrize(
    ("name", "ordered"),
    [
        ("torch", ["torch-1.9.0-py3-none-any.whl", "1.13.1+cu117", "1.13", "latest"]),
        ("params.size", ["-1", "9", "10"]),
    ],
)
def test_an_axis_orders_its_values(name, ordered):
    assert axes.named(name).in_order(ordered[::-1]) == ordered


def test_a_lock_file_tells_requests_apart_by_a_new_field():
    @dataclass(frozen=True)
    class Wider(StackRequest):
        flavour: str | None = None

    lock = LockFile(Path("a.lock.json"), Path(), {'{"python": "3.11"}': "none"}, {})
    assert lock_file.holds(lock, Wider("x86_64", "3.11"))
    assert not lock_file.holds(lock, Wider("x86_64", "3.11", flavour="mint"))


def test_no_axis_sets_a_variable_and_also_changes_the_stack():
    """Cells that differ only in variables are planned once, and share a stack."""
    for name in filter(variable_of, (f"{name}.member" for name in AXES)):
        assert type(axes.named(name)).change is Axis.change
