"""What a test needs of the machine."""

import os
import platform

import pytest

x86_64_only = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="old torch wheels exist for x86-64 only"
)

# They build on each other's images, and count the engines' containers.
shares_engines = pytest.mark.xdist_group("engines")


def missing(what, reason):
    """CI lists what it has set up, so that a test can't be skipped there unnoticed."""
    if what in os.environ.get("HARNESS_TESTS_REQUIRE", "").split(","):
        pytest.fail(reason)
    pytest.skip(reason)
