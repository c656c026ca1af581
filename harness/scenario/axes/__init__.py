"""The axes: one subclass of `Axis` for each entry of the registry in `core/model/axes.py`."""

from harness.scenario.axes.framework import cuda_in_torch
from harness.scenario.axes.matching import fits, nearest
from harness.scenario.axes.names import (
    DERIVED,
    GROUPS,
    SINGLE,
    among,
    axis_name,
    axis_value,
    identity,
    is_versioned,
    named,
)
from harness.scenario.axes.wheels import is_address, is_wheel, wheel_location, wheel_name

__all__ = [
    "DERIVED",
    "GROUPS",
    "SINGLE",
    "among",
    "axis_name",
    "axis_value",
    "cuda_in_torch",
    "fits",
    "identity",
    "is_address",
    "is_versioned",
    "is_wheel",
    "named",
    "nearest",
    "wheel_location",
    "wheel_name",
]
