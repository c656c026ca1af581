import re

import pytest

from harness.catalog import cuda, drivers, gpus, tables

RTX_4070 = "NVIDIA GeForce RTX 4070"


def test_releases_are_spelled_as_nvidia_smi_prints_them_and_sorted_by_number():
    releases = drivers.releases()
    known = ["384.47", "440.33.01", "440.100", "450.80.02", "535.54.03", "535.104.05", "620.70.06"]
    assert [release for release in releases if release in known] == known
    assert all(re.fullmatch(r"\d{3}\.\d{2,3}(\.\d\d)?", release) for release in releases)
    assert len(set(releases)) == len(releases)


def test_vulkan_betas_are_not_offered():
    assert not {"470.62.22", "535.43.08", "550.40.53", "580.94.02"} & set(drivers.releases())


@pytest.mark.parametrize(
    ("driver", "toolkit", "why"),
    [
        ("525.60.11", "12.1", "CUDA 12.1 needs driver 525.60.13 or newer"),
        ("525.60.13", "12.1", None),
        ("525", "12.1", None),
        ("520", "12.1", "CUDA 12.1 needs driver 525.60.13 or newer"),
        ("450.66", "11.8", "CUDA 11.8 needs driver 450.80.02 or newer"),
        ("450.66", "11", None),
        ("440.31", "10.2.89", "CUDA 10.2.89 needs driver 440.33 or newer"),
        ("440.33.01", "10.2", None),
        ("440.100", "10.2", None),
        ("575.99", "13.0", "CUDA 13.0 needs driver 580 or newer"),
        ("470", "12.7", "CUDA 12.7 needs driver 525.60.13 or newer"),
        ("999.01", "9.0", None),
    ],
)
def test_a_driver_against_a_cuda(driver, toolkit, why):
    assert drivers.refusal(driver, None, None, toolkit) == why


@pytest.mark.parametrize(
    ("driver", "name", "capability", "why"),
    [
        ("470.256.02", "Tesla K80", "3.7", None),
        ("495.44", "Tesla K80", None, "compute capability 3.7 needs driver 470 or older"),
        ("580.999", None, "7.0", None),
        ("590", None, "7.0", "compute capability 7.0 needs driver 580 or older"),
        ("590", "GeForce GTX 1080", None, "compute capability 6.1 needs driver 580 or older"),
        ("450.80.02", None, "8.0", None),
        ("450.80.02", None, "8.6", "compute capability 8.6 needs driver 455 or newer"),
        ("565.77", None, "12.0", "compute capability 12.0 needs driver 570 or newer"),
        ("610", None, "10.7", "compute capability 10.7 needs driver 615 (unverified) or newer"),
        # The kernel modules' README names these two long after drivers ran them.
        ("418.67", "Tesla T4", "7.5", None),
        ("520.56.06", "NVIDIA GeForce RTX 4090", "8.9", None),
        ("520.56.06", RTX_4070, "8.9", f"the {RTX_4070} is not listed before driver 525.116.03"),
        ("525", RTX_4070, "8.9", None),
        ("525.116.03", RTX_4070, "8.9", None),
        ("530.41.03", RTX_4070, "8.9", f"the {RTX_4070} is not listed by driver 530.41.03"),
        ("530", RTX_4070, "8.9", f"the {RTX_4070} is not listed by driver 530"),
        ("535.55", RTX_4070, "8.9", None),
        ("535", "NVIDIA GeForce RTX 4060", "8.9", None),
        ("525.78.01", f"{RTX_4070} Ti", "8.9", None),
    ],
)
def test_a_driver_against_a_gpu(driver, name, capability, why):
    assert drivers.refusal(driver, name, capability, None) == why


def test_a_release_of_two_numbers_is_not_a_prefix_of_later_ones():
    assert drivers.refusal("575.64", "NVIDIA GeForce RTX 5050", "12.0", None)
    assert drivers.refusal("575.64.03", "NVIDIA GeForce RTX 5050", "12.0", None) is None


def test_what_is_unknown_is_not_refused():
    assert drivers.refusal("384.47", "NVIDIA Z9000", "99.0", "99.0") is None
    assert drivers.refusal("384.47", None, None, "cpu") is None
    assert drivers.refusal("unknown", RTX_4070, "8.9", "12.1") is None


def test_the_driver_tables_agree_with_the_others():
    capabilities = {row["cc"] for row in tables.rows("driver_capabilities")}
    assert set(gpus.capabilities().values()) <= capabilities
    for row in tables.rows("driver_gpus"):
        assert row["name"] in gpus.capabilities()
        assert {row["first_driver"], *row["missing_from"].split()} <= set(drivers.releases())
        assert drivers.refusal(row["first_driver"], row["name"], None, None) is None
    for toolkit in cuda.toolkits().values():
        assert drivers.refusal(toolkit.driver, None, None, toolkit.cuda) is None
