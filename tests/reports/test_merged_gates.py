"""A merge is never greener than the machines that it is made of."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.model.host import Gpu, HostFacts
from harness.core.model.result import Baseline, Earlier, Results, Shard, StackFacts
from harness.core.model.verdict import NO_GPU, Verdict
from harness.reports import formats, gate_status
from harness.store import format
from harness.store.merge import merge
from harness.verdicts.gate import breaks, exit_code
from tests.support.values import result

T4, H100 = (HostFacts((Gpu(f"GPU-{name}", name, "7.5"),), "550.54") for name in ("T4", "H100"))
NONE = HostFacts(problem="no NVIDIA driver")
PASSED = result("passed")
LOST = result("untested", reason=f"{NO_GPU} here")
ELSEWHERE = result("untested", reason="it asks for the GPU T4, and this machine has H100")
UNHEALTHY = result("error", reason="the GPU has fallen off the bus")


def run(host, *cells, **fields):
    return Results("run", cells, host=host, **fields)


def is_red_everywhere(results, words):
    for kind in ("table", "markdown", "junit", "html"):
        assert words in " ".join(formats.render(kind, results, None).split()), kind
    assert 'errors="1"' in formats.render("junit", results, None)
    return exit_code(results) == exit_code(merge([results])) == 3


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("failing", "words"),
    [
        (run(NONE, LOST), NO_GPU),
        (run(T4, UNHEALTHY), "fallen off the bus"),
        (run(T4, pending=(PASSED.id,)), "1 cell not run"),
    ],
)
def test_one_machine_cannot_cover_for_another_where_a_gpu_is_required(failing, words, order):
    healthy = run(H100, PASSED, requires_gpu=True)
    merged = merge([replace(failing, requires_gpu=True), healthy][::order])
    assert [cell.verdict for cell in merged.cells] == ["passed"]
    assert is_red_everywhere(merged, words)
    assert exit_code(merge([failing, healthy][::order])) == 0  # as for a laptop's CPU controls


@pytest.mark.parametrize("first", [run(T4, UNHEALTHY), run(T4, pending=(PASSED.id,))])
def test_the_same_kind_of_machine_makes_up_for_it(first):
    merged = merge([replace(first, requires_gpu=True), run(T4, PASSED)])
    assert (exit_code(merged), list(gate_status.warnings(merged))) == (0, [])


def test_report_can_require_the_gpu_afterwards(cli):
    for name, results in (("a", run(NONE, LOST)), ("b", run(H100, PASSED))):
        cli.project({f"{name}/results.json": format.to_json(results)}, "machines")
    assert cli("report", "machines").code == 0
    assert cli("report", "machines", "--require-gpu", "--out=merged").code == 3
    assert cli("report", "merged").code == 3


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("cell", [UNHEALTHY, LOST])
def test_a_machine_that_a_cell_is_not_for_hides_nothing(cell, order):
    assert merge([run(T4, cell), run(H100, ELSEWHERE)][::order]).cells == (cell,)


def test_a_failure_on_another_platform_is_not_replaced():
    def on(platform, verdict):
        cell = result(verdict, device="cpu", stack=StackFacts(platform), expected=(Verdict.PASSED,))
        return run(None, cell, locks={platform: {"platform": platform}})

    merged = merge([on("aarch64", "reproduced"), on("x86_64", "passed")])
    [warning] = gate_status.warnings(merged)
    assert exit_code(merged) == 1
    assert "passed (x86_64) in one run and reproduced (aarch64)" in warning


def test_a_plan_does_not_stand_in_for_a_shard():
    ran = run(T4, PASSED, shards=(Shard(1, 2, code={}),))
    planned = Results("plan", (result(None, {"torch": "2.3.0"}),), shards=(Shard(2, 2),))
    assert is_red_everywhere(merge([ran, planned]), "planned")


@pytest.mark.parametrize("gate", [{"requires_gpu": True}, {"baseline": Baseline()}])
def test_a_gpu_that_no_cell_could_use_is_not_enough(gate):
    old = result("untested", {"torch": "2.8.0"}, reason="CUDA 12.8 needs driver 525")
    assert is_red_everywhere(run(T4, old, **gate), "no cell ran on one")
    assert exit_code(run(T4, old, PASSED, **gate)) == 0
    assert exit_code(run(T4, old, shards=(Shard(1, 2, code={}),), **gate)) == 0


@pytest.mark.parametrize("out", ["shards", "shards/merged"])
def test_merged_results_are_kept_from_among_the_shards(cli, out):
    cli.project({"1/results.json": format.to_json(run(T4, PASSED))}, "shards")
    refused = cli("report", "shards", "--out", out)
    assert (refused.code, "choose a folder outside shards" in refused.stderr) == (2, True)
    assert [path.name for path in (cli.folder / "shards").iterdir()] == ["1"]


def test_an_answer_under_no_gate_does_not_make_up_for_a_gap_under_one():
    gap = run(None, replace(ELSEWHERE, expected=(Verdict.PASSED,), has_rule=True))
    assert is_red_everywhere(merge([gap, run(None, result("reproduced"))]), "its gate needs one")
    assert exit_code(merge([gap, run(None, PASSED)])) == 0
    lost = run(None, replace(UNHEALTHY, baseline=Earlier("lost")), baseline=Baseline())
    assert is_red_everywhere(merge([lost, run(None, PASSED)]), "its gate needs one")


def test_a_value_that_proved_impossible_in_every_shard_is_red_once_they_are_merged():
    def shard(index, verdict):
        fields = {"stack": StackFacts("built"), "expected": (Verdict.PASSED,), "has_rule": True}
        cells = (
            result(each, {"image": f"image{index}", "packages.six": six}, **fields)
            for each, six in (("passed", "1.16.0"), (verdict, "1.61.0"))
        )
        return run(None, *cells, shards=(Shard(index, 2, code={}),))

    assert exit_code(merge([shard(1, "impossible"), shard(2, "passed")])) == 0
    merged = merge([shard(1, "impossible"), shard(2, "impossible")])
    assert exit_code(merged) == 3
    assert "every cell with packages.six=1.61.0 is impossible" in str(*gate_status.warnings(merged))


@st.composite
def runs(draw):
    has_baseline = draw(st.booleans())

    def cell(name):
        found = draw(st.sampled_from([LOST, *map(result, [None, *Verdict])]))
        rule = draw(st.sampled_from([None, (), ("passed",), ("passed", "untested")]))
        is_answer = found.verdict and found.verdict.is_answer
        change = draw(st.sampled_from(["same", "new", "broke" if is_answer else "lost"]))
        is_impossible = found.verdict is Verdict.IMPOSSIBLE
        return replace(
            found,
            id=name,
            expected=tuple(map(Verdict, rule)) if rule else None,
            has_rule=rule is not None,
            baseline=Earlier(change) if has_baseline else None,
            untested_part="a typo" if is_impossible and draw(st.booleans()) else None,
        )

    return run(
        draw(st.sampled_from([T4, H100, NONE])),
        *map(cell, draw(st.sampled_from(["a", "b", "ab"]))),
        baseline=Baseline() if has_baseline else None,
        requires_gpu=draw(st.booleans()),
    )


@settings(max_examples=200)
@given(st.lists(runs(), min_size=2, max_size=3))
def test_merged_results_give_one_exit_code_in_any_order(found):
    merged = [merge(order) for order in itertools.permutations(found)]
    [code] = {exit_code(each) for each in (*merged, merge(merged[:1]))}
    assert (code == 1) == any(breaks(cell) for each in found for cell in each.cells)
