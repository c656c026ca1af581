"""What is particular to each framework: which builds it has, and what they need."""

from importlib import import_module

from harness.core.model.axes import FRAMEWORKS
from harness.stacks.frameworks.base import Framework

BY_NAME: dict[str, Framework] = {
    name: import_module(f"{__name__}.{name}").FRAMEWORK for name in FRAMEWORKS
}
