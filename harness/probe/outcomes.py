"""Summarises the runs of pytest and unittest in an attempt."""

from typing import Any, Dict, Optional

from .tree import Process

_WORST_FIRST = ("failed", "error", "passed", "skipped")


class Run:
    def __init__(self, process: Process, runner: str, folder: str) -> None:
        self.process, self.runner, self.folder = process, runner, folder
        self.kinds: "set[str]" = set()
        self.outcomes: Dict[str, str] = {}
        self.errors: "dict[str, list[dict[str, Any]]]" = {}

    def add(self, test: str, outcome: str, error: Optional[Dict[str, Any]]) -> None:
        self.outcomes[test] = worse(self.outcomes.get(test), outcome)
        if error:
            self.errors.setdefault(test, []).append(error)

    def repeats(self, earlier: "Run") -> bool:
        """Return whether this test run retries the run `earlier`, as `pytest --last-failed` does.

        Only a run with `--last-failed` counts as a retry, since any other may test other settings.
        """
        return (
            "rerun" in self.kinds and self.folder == earlier.folder and earlier.process.has_exited
        )


class TestRuns:
    def __init__(self) -> None:
        self._runs: "list[Run]" = []
        self._latest: Dict[Process, Run] = {}

    def take(self, kind: str, process: Process, event: Dict[str, Any]) -> None:
        if kind == "test_run":
            self._latest[process] = Run(process, event["runner"], event["folder"])
            self._runs.append(self._latest[process])
        run = next((self._latest[each] for each in process.lineage() if each in self._latest), None)
        if run is None:
            return
        if kind == "test_run_is":
            run.kinds.add(event["kind"])
        elif kind == "outcome":
            if event["outcome"] == "passed":
                self._clear_earlier_failures(run, event["test"])
            run.add(event["test"], event["outcome"], event["error"])

    def _clear_earlier_failures(self, run: Run, test: str) -> None:
        for earlier in self._runs[: self._runs.index(run)]:
            if test in earlier.errors and run.repeats(earlier):
                del earlier.errors[test]
                earlier.outcomes[test] = "passed"

    @property
    def runs(self) -> "list[Run]":
        """The test runs, except those started by a test and those of xdist's workers."""
        return [r for r in self._runs if not (r.process.test or r.process.is_test_worker)]

    def outcomes(self) -> Dict[str, str]:
        found: Dict[str, str] = {}
        for run in self.runs:
            for test, outcome in run.outcomes.items():
                found[test] = worse(found.get(test), outcome)
        return found

    def shortfall(self, scripts: "list[Process]") -> Optional[str]:
        """Return why a test run proves nothing although no test failed, or None.

        `scripts` are the Python processes that the command started.
        """
        by_process: "dict[Process, list[Run]]" = {}
        for run in self.runs:
            # One program may make several runs, and Django makes one in each of its workers.
            owner = next((p for p in run.process.lineage() if not p.is_users_worker), run.process)
            by_process.setdefault(owner, []).append(run)
        listings = {run.process for run in self.runs if "listing" in run.kinds}
        for runs in by_process.values():
            kinds = {kind for run in runs for kind in run.kinds}
            outcomes = {outcome for run in runs for outcome in run.outcomes.values()}
            runner = runs[0].runner
            if "refused" in kinds:
                return runner + " did not find a test that it was asked for"
            if "interrupted" in kinds and not outcomes & {"failed", "error"}:
                return runner + " was interrupted before it had run its tests"
            # `--last-failed` may have nothing left to do, and `--version` may come before the job.
            may_be_idle = ("rerun" in kinds and runs[0] is not self.runs[0]) or (
                "listing" in kinds and any(each not in listings for each in scripts)
            )
            if outcomes <= {"skipped"} and not may_be_idle:
                return runner + (" skipped every test" if outcomes else " ran no test")
        return None


def worse(one: Optional[str], other: str) -> str:
    return min(one or other, other, key=_WORST_FIRST.index)
