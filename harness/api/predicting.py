"""Reads the machine that `--for-gpu` and `--for-driver` describe."""

from harness.catalog import support
from harness.core.model.support import Machine


def machine(gpu: str | None, driver: str | None) -> Machine | None:
    """Return the machine to predict for, or None if no prediction was asked for."""
    return None if gpu is None and driver is None else support.machine(gpu, driver)
