"""An investigation can ask a session for the same cell with other code."""

import contextlib
from dataclasses import replace

import pytest

from harness.api import Execution, Selection, operations
from harness.core.context import Context
from harness.core.model.scenario import Source
from harness.core.settings import Settings
from harness.running.session import Policy
from harness.runtimes.choose import Machines


@pytest.fixture
def opened(cli, tmp_path):
    """Return a function that opens a real session, and gives it with the first cell's plan."""

    @contextlib.contextmanager
    def opened(path, resume=False):
        context = Context(Settings(tmp_path / "home"))
        how = Execution(Machines("current"), cli.out, resume)
        with operations._running(context, Selection([path]), how) as (session, chosen, _):
            yield session, session.plan_cell(chosen.cells[0])

    return opened


def test_other_code_has_its_own_id_fingerprint_and_result(cli, opened):
    def run(session, plan):
        own = plan.cell.source
        other_file = replace(own, files={"snippet.py": b"raise ValueError('other')"})
        other_command = replace(own, command=("python", "-c", "raise KeyError"))
        plans = [plan, plan.varied(source=other_file), plan.varied(source=other_command)]
        assert all(each.cell.scenario is plan.cell.scenario for each in plans)
        return session.run(plans, Policy())

    path = cli.write("pass")
    with opened(path) as both:
        results = run(*both)
    assert [each.reason for each in results] == ["", "ValueError: other", "KeyError"]
    assert len({each.id for each in results}) == len({each.fingerprint for each in results}) == 3
    with opened(path, resume=True) as both:
        assert run(*both) == results


@pytest.mark.parametrize("build", [[], ["cp value built"]])
def test_another_checkout_of_a_project(cli, opened, build):
    code = f"assert open({'built' if build else 'value'!r}).read() == 'old'"
    cli.project({"t.py": code, "value": "old"})
    other = cli.project({"t.py": code, "value": "new"}, "other")
    path = cli.write(project="project", command=["python", "t.py"], build=build)
    with opened(path) as (session, plan):
        source = Source({file.name: file for file in other.iterdir()}, plan.cell.source.command)
        plans = [plan, plan.varied(source=source)] * 2
        batches = [session.run([each], Policy(search="s"))[0] for each in plans]
    assert [each.verdict for each in batches] == ["passed", "reproduced"] * 2
    with opened(path) as (session, _):
        assert session.batches("s") == batches
