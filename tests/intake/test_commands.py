import json
import subprocess

import pytest

from harness.intake.text import MAX_BYTES
from tests.intake.reports import FAILED, WITH_CODE


def piped(cli, data, *arguments):
    command = [*cli.command, *arguments]
    return subprocess.run(command, input=data, cwd=cli.folder, env=cli.env, capture_output=True)


def test_the_json_from_standard_input(cli):
    report = f"pytorch  1.2.0  py3.7_cuda10.0.130_cudnn7.6.2_0\n{FAILED}".encode("utf-16")
    found = json.loads(piped(cli, report, "diagnose", "-", "--format", "json").stdout)
    assert (found["schema"], found["kind"], found["cause"]) == (1, "diagnose", "unknown")
    assert found["stated"] == {
        "framework": "torch",
        "framework_version": "1.2.0",
        "cuda": "10.0",
        "cudnn": "7.6.2",
        "python": "3.7",
        "driver": None,
        "gpu": None,
        "error": "CUDNN_STATUS_EXECUTION_FAILED",
    }
    assert found["missing"] == ["gpu"]
    assert found["suspects"][0] == "gpu_unsupported"
    assert "nvidia-smi -L" in found["next_steps"][0]


def test_the_report_can_drive_no_terminal_or_runner(cli):
    report = b"ValueError: \x1b]0;title\x07 ##[error]x https://me:secret@example.org"
    for form in ("table", "json"):
        printed = piped(cli, report, "diagnose", "-", "--format", form).stdout
        assert b"title" in printed
        assert not any(each in printed for each in (b"\x1b", b"\x07", b"##[", b"secret"))


@pytest.mark.parametrize("command", ["diagnose", "import"])
@pytest.mark.parametrize(
    ("data", "said"),
    [(b" \n", "is empty"), (bytes(range(256)) * 9, "is not text"), (b"\0\0\0\x18ftypmp42" + bytes(range(256)) * 9, "is not text"), (b"x" * (MAX_BYTES + 1), "over 10 MiB")],
    ids=["empty", "binary", "video", "large"],
)  # fmt: skip
def test_bad_input(cli, command, data, said):
    finished = piped(cli, data, command, "-")
    assert finished.returncode == 2
    assert said in finished.stderr.decode()
    assert not (cli.folder / "scenario.yaml").exists()


def test_endless_input_is_refused_without_waiting_for_its_end(cli):
    assert "over 10 MiB" in cli("diagnose", "/dev/zero").stderr


def test_a_file_that_is_not_there(cli):
    assert "- for standard input" in cli("diagnose", "gone.txt").stderr
    assert "nothing is fetched" in cli("diagnose", "https://example.org/issues/1").stderr


def test_import_says_when_it_has_nothing_to_go_on(cli):
    finished = piped(cli, b"Is there a manual?", "import", "-")
    assert finished.returncode == 2
    assert b"names no framework" in finished.stderr


def test_import_replaces_a_file_only_when_told_to_and_never_the_report(cli):
    cli.project({"report.txt": WITH_CODE, "scenario.yaml": "mine"}, ".")
    assert cli("import", "report.txt").code == 2
    assert (cli.folder / "scenario.yaml").read_text() == "mine"
    assert cli("import", "report.txt", "--out", "./report.txt", "--force").code == 2
    assert cli("import", "report.txt", "--force", "--format", "json").json["code"] == "report"
    assert "Conv1d" in (cli.folder / "scenario.yaml").read_text()
