"""Whole runs, in the interpreter at hand."""

import json
import shutil

import pytest

FAILS_WHEN_ASKED = "import os; assert os.environ['HARNESS_PARAM_OK'] == 'true', 'asked to'"
BOTH = {"params.ok": [True, False]}


@pytest.fixture
def counting(cli):
    """A snippet that counts its runs in `n`."""
    counter = cli.folder / "count"
    counter.touch()
    return f"import os\nopen({str(counter)!r}, 'a').write('.')\nn = os.path.getsize({str(counter)!r})\n"


def runs(cli):
    return len((cli.folder / "count").read_text())


def test_the_json_of_a_run(cli):
    outcome = cli.run(FAILS_WHEN_ASKED, matrix=BOTH)
    assert outcome.json == json.loads((cli.out / "results.json").read_text())
    assert (outcome.json["schema"], outcome.json["kind"]) == (1, "run")
    assert outcome.json["summary"] == "reproduces when params.ok == false"
    cell = outcome.cells[1]
    assert {
        key: cell[key]
        for key in ("scenario", "axes", "verdict", "reason", "attempts", "hits", "control")
    } == {
        "scenario": "case",
        "axes": {"params.ok": "false"},
        "verdict": "reproduced",
        "reason": "AssertionError: asked to",
        "attempts": 1,
        "hits": 1,
        "control": None,
    }
    assert cell["metrics"]["seconds"] > 0
    assert {"python", "torch", "cuda", "cudnn", "driver", "gpu", "device", "packages"} <= set(
        cell["observed"]
    )
    assert "Traceback" in cli.log(cell)


def test_repeat_counts_hits(cli, counting):
    cell = cli.run(
        counting + "assert n % 3, 'flake'\nassert n != 1", "--repeat=7", failure={"text": "flake"}
    ).cell
    assert (cell["verdict"], cell["hits"], cell["attempts"]) == ("reproduced", 2, 7)


@pytest.mark.parametrize(
    ("expect", "code"),
    [
        ([{"verdict": "passed"}], 1),
        ([{"verdict": "passed"}, {"params.ok": False, "verdict": "reproduced"}], 0),
        ([{"params.ok": False, "verdict": "reproduced"}, {"verdict": "passed"}], 1),
        ([{"verdict": "timeout"}, {"python": ">=3.6", "verdict": "any"}], 0),
    ],
)
def test_the_last_rule_that_fits_applies(cli, expect, code):
    assert cli.run(FAILS_WHEN_ASKED, matrix=BOTH, expect=expect).code == code
    assert cli("report", cli.out).code == code


class TestWithoutAGpu:
    @pytest.fixture(autouse=True)
    def hidden(self, cli):
        cli.env["CUDA_VISIBLE_DEVICES"] = ""

    def test_the_control_is_never_the_verdict(self, cli):
        outcome = cli.run(FAILS_WHEN_ASKED, matrix=BOTH, device="gpu", repeat=3)
        assert (outcome.code, outcome.verdicts) == (0, ["untested", "untested"])
        assert [cell["control"] for cell in outcome.cells] == ["passed", "reproduced"]
        assert {(c["hits"], c["attempts"], c["observed"]["device"]) for c in outcome.cells} == {
            (0, 0, "cpu")
        }
        assert outcome.stderr.startswith("No GPU found")
        assert cli("report", cli.out).stdout.startswith("No GPU found")

    def test_an_expectation_makes_it_incomplete(self, cli):
        assert cli.run("pass", device="gpu", expect=[{"verdict": "passed"}]).code == 3

    def test_no_control_builds_and_runs_nothing(self, cli, counting):
        cli.runtime = "venv"
        outcome = cli.run(counting, "--no-control", device="gpu", matrix={"packages.six": "1.15.0"})
        assert (outcome.cell["verdict"], outcome.cell["control"], runs(cli)) == (
            "untested",
            None,
            0,
        )
        assert "Installing" not in outcome.stderr

    def test_device_cpu_gives_real_verdicts(self, cli):
        outcome = cli.run(FAILS_WHEN_ASKED, "--device=cpu", matrix=BOTH, device="gpu")
        assert outcome.verdicts == ["passed", "reproduced"]


class TestOutput:
    FAILURE = {"output": {"differs_from": {"params.x": "1.0"}, "rtol": 0.001}}  # noqa: RUF012
    PRINTS = "import os, sys; print(os.getpid(), file=sys.stderr); print(os.getcwd(), 1 / float(os.environ['HARNESS_PARAM_X']))"

    def test_it_is_compared_with_a_reference_that_need_not_be_run(self, cli):
        outcome = cli.run(
            self.PRINTS, failure=self.FAILURE, matrix={"params.x": ["1.0001", "2", "0"]}
        )
        assert outcome.verdicts == ["passed", "reproduced", "different"]
        assert "0.5` in place of" in outcome.cells[1]["reason"]

    @pytest.mark.parametrize(
        ("snippet", "words"),
        [("import os; print(os.urandom(8))", "differs from itself"), ("1 / 0", "did not pass")],
    )
    def test_a_bad_reference_is_an_error(self, cli, snippet, words):
        outcome = cli.run(snippet, failure=self.FAILURE, matrix={"params.x": ["1.0", "2"]})
        assert (outcome.code, outcome.cells[1]["verdict"]) == (3, "error")
        assert words in outcome.cells[1]["reason"]


class TestResume:
    def test_results_are_reused_only_when_asked(self, cli, counting):
        first = cli.run(counting)
        assert cli.run(counting, "--resume").cell == first.cell
        assert runs(cli) == 1
        cli.run(counting)
        assert runs(cli) == 2
        assert json.loads((cli.out / "results.previous.json").read_text())["cells"] == first.cells

    @pytest.mark.integration
    @pytest.mark.parametrize(
        "change",
        [
            {"failure": {"text": "x"}},
            {"env": {"A": 1}},
            {"repeat": 2},
            {"timeout": 9},
            {"data": "b"},
            {"code": "#"},
        ],
    )
    def test_a_change_runs_the_cell_again(self, cli, counting, change):
        def run(data="a", code="", **keys):
            (cli.folder / "data").write_text(data)
            return cli.run(counting + code, "--resume", files=["data"], **keys)

        run()
        run(**change)
        assert runs(cli) > 1

    def test_a_new_expectation_applies_to_a_kept_cell(self, cli, counting):
        cli.run(counting)
        assert cli.run(counting, "--resume", expect=[{"verdict": "reproduced"}]).code == 1
        assert runs(cli) == 1

    def test_an_error_is_tried_again(self, cli, counting):
        snippet = counting + "if n == 1: raise OSError('No space left on device')"
        assert [cli.run(snippet, "--resume").cell["verdict"] for _ in range(2)] == [
            "error",
            "passed",
        ]

    def test_a_narrower_run_loses_no_cell(self, cli, counting):
        for flags in ([], ["--only=params.ok=true"], []):
            cli.run(counting, "--resume", *flags, matrix=BOTH)
        assert runs(cli) == 2

    def test_without_out_it_finds_the_last_run(self, cli, counting):
        path = cli.write(counting)
        for _ in range(2):
            assert cli("run", path, "--runtime=current", "--resume").code == 0
        assert runs(cli) == 1


def test_report_merges_runs_and_prefers_answers(cli):
    whole = cli.run(FAILS_WHEN_ASKED, matrix=BOTH)
    for value in ("true", "false"):
        cli.run(FAILS_WHEN_ASKED, f"--only=params.ok={value}", matrix=BOTH)
        shutil.move(cli.out, cli.folder / value)
    assert (
        cli.run("import torch.nothing", matrix=BOTH, requires=["no-such-package"]).verdicts
        == ["untested"] * 2
    )
    merged = cli("report", "true", "false/results.json", "out", "--format=json")
    assert (merged.verdicts, merged.json["summary"]) == (whole.verdicts, whole.json["summary"])
    assert "asked to" in (cli.folder / merged.cells[1]["log"]).read_text()


def test_several_scenarios_in_one_run(cli):
    paths = [cli.write("pass", "a.yaml"), cli.write("1 / 0", "b.yaml")]
    outcome = cli(*cli.arguments(*paths))
    assert [(c["scenario"], c["verdict"]) for c in outcome.cells] == [
        ("a", "passed"),
        ("b", "reproduced"),
    ]


def test_the_backup_keeps_cells_that_a_resumed_run_did_not_ask_for(cli):
    path = cli.write("pass", matrix={"params.n": ["1", "2"]})
    first = cli(*cli.arguments(path)).cells
    cli(*cli.arguments(path, "--resume", "--only=params.n=1"))
    cli(*cli.arguments(path, "--only=params.n=1"))
    backup = json.loads((cli.out / "results.previous.json").read_text())
    assert [*backup["cells"], *backup["earlier"]] == first
