import pytest

from tests.support.index import CP311


@pytest.fixture
def x86_64(cli):
    cli.env["HARNESS_PLATFORM"] = "x86_64"


@pytest.fixture
def releases(index):
    for version, date in [("1.26.4", "2024-02-01"), ("2.0.0", "2024-06-16")]:
        index.add("numpy", version, date)
    for version, date in [("1.0", "2024-01-01"), ("1.1", "2024-04-02"), ("2.0", "2025-01-01")]:
        index.add("helper", version, date)
    for version, date in [
        ("8.9.2.26", "2023-06-01"),
        ("8.9.7.29", "2025-01-01"),
        ("9.1.0.70", "2025-01-01"),
    ]:
        index.add("nvidia-cudnn-cu12", version, date)
    index.add(
        "torch",
        "2.2.2",
        "2024-03-27",
        tag=CP311,
        requires=["helper", "nvidia-cudnn-cu12==8.9.2.26"],
    )
    return index
