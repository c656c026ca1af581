"""Finds the `Axis` that a name stands for, and checks names and values as the user wrote them."""

from collections.abc import Collection
from functools import cache
from importlib import import_module

from harness.core.model.axes import AXES
from harness.core.text import likely_fix
from harness.scenario.axes.base import Axis
from harness.scenario.document import fold

_COMMON_MISTAKES = {
    "pytorch": "torch",
    "tf": "tensorflow",
    "numpy": "packages.numpy",
    "cudatoolkit": "cuda",
}


@cache
def named(name: str) -> Axis:
    """Return the axis with this canonical name, such as `torch` or `packages.numpy`.

    Stored results may have axes that the registry lacks. Such a name gives a plain `Axis`.
    """
    entry = AXES.get(name.partition(".")[0])
    module, _, kind = (entry.kind if entry else "base.Axis").partition(".")
    axis: Axis = getattr(import_module(f"harness.scenario.axes.{module}"), kind)(name)
    return axis


SINGLE = tuple(name for name in AXES if not named(name).members)
GROUPS = tuple(name for name in AXES if named(name).members)
DERIVED = tuple(name for name in AXES if named(name).is_derived)


def is_versioned(axis: str) -> bool:
    return named(axis).is_versioned


def axis_name(written: str) -> str:
    """Return an axis's canonical name, such as `torch` or `packages.numpy`.

    For an invalid name, raise ValueError with the cause and the fix.
    """
    head, dot, member = written.strip().partition(".")
    head = fold(head)
    if head in SINGLE and not dot:
        return head
    if head not in GROUPS:
        fix = likely_fix(head, AXES)
        if head in _COMMON_MISTAKES:
            fix = f"did you mean `{_COMMON_MISTAKES[head]}`?"
        raise ValueError(f"unknown axis `{written}`; {fix}")
    if not member:
        raise ValueError(f"`{head}` needs a map of names to values, such as {head}: {{name: [1]}}")
    return f"{head}.{named(head).member_name(member)}"


def identity(axis: str) -> str:
    """Return the key by which axis names are compared.

    Parameters are lowercased, since those that differ only in case reach the code as one variable.
    """
    return axis.lower() if axis.startswith("params.") else axis


def among(axis: str, names: Collection[str]) -> str:
    """Return an axis as the matrix spells it, or raise ValueError if it is not among `names`."""
    if found := next((name for name in names if identity(name) == identity(axis)), None):
        return found
    fix = likely_fix(axis, names) if names else "add it under `matrix`"
    raise ValueError(f"the matrix has no axis `{axis}`; {fix}")


def axis_value(axis: str, written: object) -> str | None:
    if written is None and named(axis).can_be_unset:
        return None
    if written is None:
        raise ValueError(f"`{axis}` has an empty value; give one, or remove the axis")
    if not isinstance(written, str):
        raise ValueError(f"a value of `{axis}` can't be a list or a map; put it in quotes")
    if "\0" in written:
        raise ValueError(f"a value of `{axis}` holds a NUL character; delete it")
    return named(axis).read(written)
