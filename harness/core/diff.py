"""Compares two stacks, or any other two things that are made of named parts."""

from collections.abc import Mapping

from harness.core.model.result import Change


def differences(before: Mapping[str, str | None], after: Mapping[str, str | None]) -> list[Change]:
    """Return each part that has changed, is gone or is new, in the order of the parts."""
    return [
        Change(name, before.get(name), after.get(name))
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
