import itertools

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from harness.core.model.host import HostFacts
from harness.core.model.result import Results, StackFacts
from harness.core.model.verdict import Verdict
from harness.reports.source import Source
from harness.reports.table import render as render_source
from tests.support.values import result

OLD = StackFacts("a", "3.7.12", "1.2.0", "pypi", "10.0", "7.6.2")
NEW = StackFacts("b", "3.11.9", "2.3.0", "pypi", "12.1", "8.9.2")


def render(found, **how):
    return render_source(Source(found, **how))


def table(cells, **fields):
    return render(Results("run", tuple(cells), **fields))


def test_a_grid_then_each_error_once_then_the_rule():
    failure = {"reason": "RuntimeError: boom", "attempts": 5, "hits": 2, "log": "logs/a.log"}
    cells = [
        result("reproduced", {"torch": "1.2.0", "params.n": "1"}, stack=OLD, **failure),
        result("reproduced", {"torch": "1.2.0", "params.n": "2"}, stack=OLD, **failure),
        result(
            "passed", {"torch": "2.3.0", "params.n": "1"}, stack=NEW, expected=(Verdict.TIMEOUT,)
        ),
        result("impossible", {"torch": "2.3.0", "params.n": "2"}, reason="no such stack"),
    ]
    assert table(cells).splitlines() == [
        "case",
        "",
        "                            params.n",
        "torch  python  cuda  cudnn  1               2",
        "1.2.0  3.7.12  10.0  7.6.2  reproduced 2/5  reproduced 2/5",
        "2.3.0  3.11.9  12.1  8.9.2  passed !        impossible",
        "",
        "reproduced: RuntimeError: boom",
        "  in: torch=1.2.0, params.n=1; torch=1.2.0, params.n=2",
        "  log: logs/a.log",
        "",
        "impossible: no such stack",
        "  in: torch=2.3.0, params.n=2",
        "",
        "! torch=2.3.0, params.n=1: passed, expected timeout",
        "expect holds in 0 cells, is broken in 1",
        "",
        "reproduces when torch <= 1.2.0 (not counted: 1 impossible)",
    ]


def test_no_gpu_is_said_first():
    cell = result("untested", {"torch": "1.2.0"}, stack=OLD, control=Verdict.PASSED)
    text = table([cell], host=HostFacts(problem="no driver", advice="Install one."))
    assert text.startswith("No GPU found: no driver.\nInstall one.\n")
    assert "1.2.0  3.7.12  10.0  7.6.2  untested (CPU passed)" in text


def test_what_was_seen_outranks_what_was_locked():
    cell = result("passed", {"torch": "1.2.0"}, stack=OLD, observed={"cudnn": "7.6.3"})
    assert "7.6.3" in table([cell])


def test_a_series_shows_its_release():
    assert "1.2 (1.2.0)" in table([result("passed", {"torch": "1.2"}, stack=OLD)])


WORDS = st.text("ab漢 \n\x1b\r", min_size=1, max_size=60)


@given(
    st.dictionaries(
        st.text("abc", min_size=1, max_size=30),
        st.lists(WORDS, min_size=1, max_size=3, unique=True),
        max_size=4,
    ),
    WORDS,
)
def test_any_matrix_fits_80_columns_shows_every_cell_and_stays_text(axes, reason):
    names = [f"params.{name}" for name in axes]
    cells = [
        result("timeout", dict(zip(names, values, strict=True)), reason=reason * 5, stack=OLD)
        for values in itertools.product(*axes.values())
    ]
    text = table(cells)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert not set(text) & {"\x1b", "\r"}
    assert text.split("\n\n")[1].count("timeout") == len(cells)


def test_it_says_what_the_fewest_clean_attempts_rule_out():
    def passed(n, attempts):
        return result("passed", {"params.n": n}, attempts=attempts, rules_out=0.5)

    steady = result("reproduced", {"params.n": "0"}, attempts=1, hits=1)
    said = table([passed("1", 10), passed("2", 20)])
    assert "10 clean attempts rule out a failure rate above 26%" in said
    assert "1 clean attempt rules out" in table([passed("1", 1)])
    assert "clean attempt" not in table([passed("1", 1), steady])


def test_cells_that_met_different_drivers_show_them():
    cells = [
        result(verdict, {"params.n": n}, observed={"driver": driver, "gpu": "Tesla T4"})
        for verdict, n, driver in [("passed", "1", "535.1"), ("reproduced", "2", "550.1")]
    ]
    assert "driver  params.n  verdict\n535.1   1         passed" in table(cells)
