"""Ten times the cells take about ten times the work, counted in calls and not in seconds."""

import cProfile
import pstats

import pytest

from harness.core.context import Context
from harness.core.model.result import CellResult
from harness.core.model.scenario import Cell, Choice, Matrix
from harness.core.model.stack import Stack
from harness.core.model.verdict import Verdict
from harness.core.progress import Progress
from harness.core.settings import Settings
from harness.reports import table
from harness.reports.source import Source
from harness.running import planning
from harness.scenario.matrix import expand
from harness.verdicts.summary import summarise
from tests.support.values import SCENARIO


def versions(count):
    return tuple(f"1.{minor}" for minor in range(count))


def expanding(count, _):
    """Larger matrices have more to exclude, too."""
    axes = {name: tuple(map(str, range(10))) for name in ("params.a", "params.b")}
    axes["params.c"] = tuple(map(str, range(count // 100)))
    exclude = [Choice({"params.a": ("1",), "params.c": (c,)}) for c in axes["params.c"]]
    return lambda: expand(Matrix(Choice(axes), tuple(exclude), ()), None)


def showing_a_plan(count, context):
    cells = [
        Cell(SCENARIO, {"params.a": str(n % 5), "params.b": str(n // 5)}) for n in range(count)
    ]
    return _showing(cells, context)


def showing_a_sparse_plan(count, context):
    """As a long `include` gives, where no two cells share a value."""
    cells = [Cell(SCENARIO, {"params.a": str(n), "params.b": str(n)}) for n in range(count)]
    return _showing(cells, context)


def _showing(cells, context):
    plans = planning.plan_cells(context, lambda _: Stack("x86_64", "3.11.9", (), ()), cells)
    return lambda: table.render(Source(planning.as_plan(plans)))


def summarising(count, _):
    verdicts = [Verdict.REPRODUCED, Verdict.PASSED]
    cells = [
        CellResult("case", version, {"packages.tool": version}, verdicts[n >= count // 2])
        for n, version in enumerate(versions(count))
    ]
    assert summarise(cells) == f"reproduces when packages.tool <= 1.{count // 2 - 1}"
    return lambda: summarise(cells)


@pytest.fixture
def context(tmp_path):
    return Context(Settings(tmp_path), Progress(quiet=True))


@pytest.mark.parametrize("step", [expanding, showing_a_plan, showing_a_sparse_plan, summarising])
def test_it_is_linear(context, step):
    def calls(count):
        work, profile = step(count, context), cProfile.Profile()
        profile.runcall(work)
        return pstats.Stats(profile).total_calls

    assert calls(2000) <= 15 * calls(200)


def test_cells_that_differ_only_in_variables_ask_for_one_stack(context):
    asked = []
    cells = [Cell(SCENARIO, {"python": p, "env.A": a}) for p in ("3.8", "3.9") for a in "123"]

    def stack_for(request):
        asked.append(request.python)
        return Stack("x86_64", request.python, (), ())

    plans = planning.plan_cells(context, stack_for, cells)
    assert sorted(asked) == ["3.8", "3.9"]
    assert [(p.cell, p.stack.python) for p in plans] == [(c, c.axes["python"]) for c in cells]
