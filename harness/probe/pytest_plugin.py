"""Makes pytest report the outcome of each test. It imports nothing from pytest."""

from typing import Any, Callable, Generator

from .exceptions import record_of
from .imports import ImportWatcher
from .runner_log import RunnerLog, without_an_exception


def install(config: "Any", write: "Callable[..., None]", imports: "ImportWatcher") -> None:
    """Register the plugin in a way that no pytest option disables. `config` is `_pytest.config`."""
    initialize = config.PytestPluginManager.__init__

    def initialize_and_register(manager: "Any") -> None:
        initialize(manager)
        manager.register(Plugin(RunnerLog(write, "pytest")), "harness")

    config.PytestPluginManager.__init__ = initialize_and_register


def _wrapper(hook: "Any") -> "Any":
    """Mark a hook as `pytest.hookimpl(hookwrapper=True)` would."""
    hook.pytest_impl = {"hookwrapper": True}
    return hook


class Plugin:
    def __init__(self, log: RunnerLog) -> None:
        self.log = log
        self.is_a_worker = False

    def pytest_configure(self, config: "Any") -> None:
        # A worker of xdist sends its reports to the process that started it, which logs them.
        self.is_a_worker = hasattr(config, "workerinput") or hasattr(config, "slaveinput")
        if self.is_a_worker:
            self.log.write("test_worker")
        elif getattr(config.option, "lf", False):
            self.log.write("test_run_is", kind="rerun")

    @_wrapper
    def pytest_cmdline_main(self, config: "Any") -> "Generator[None, Any, None]":
        options = ("help", "version", "collectonly", "markers", "showfixtures", "cacheshow")
        if any(getattr(config.option, name, None) for name in options):
            self.log.write("test_run_is", kind="listing")
        yield

    @_wrapper
    def pytest_load_initial_conftests(self) -> "Generator[None, Any, None]":
        raised = (yield).excinfo
        if raised and raised[0].__name__ == "ConftestImportFailure":
            self.log.outcome("conftest.py", "error", _record(raised[1]))

    @_wrapper
    def pytest_make_collect_report(self) -> "Generator[None, Any, None]":
        outcome = yield
        if not outcome.excinfo:
            report = outcome.get_result()
            _attach(report, getattr(report, "call", None))

    def pytest_collectreport(self, report: "Any") -> None:
        if not report.passed:
            self._log(report, "error")

    @_wrapper
    def pytest_runtest_protocol(self, item: "Any") -> "Generator[None, Any, None]":
        self.log.running(item.nodeid)
        yield
        self.log.running(None)

    @_wrapper
    def pytest_runtest_makereport(self, call: "Any") -> "Generator[None, Any, None]":
        outcome = yield
        if not outcome.excinfo:
            _attach(outcome.get_result(), call)

    def pytest_runtest_logreport(self, report: "Any") -> None:
        if report.when == "call" or not report.passed:
            self._log(report, "error" if report.when in ("setup", "teardown") else "failed")

    def pytest_internalerror(self, excinfo: "Any") -> None:
        self.log.write("raised", place="process", **record_of(excinfo.value))

    def pytest_keyboard_interrupt(self) -> None:
        """Mark the run as interrupted. pytest also calls this for `pytest.exit`."""
        self.log.write("test_run_is", kind="interrupted")

    def _log(self, report: "Any", failed: str) -> None:
        """Log the outcome in a pytest report. `failed` is the outcome to log for a failure.

        A try that will be repeated has another outcome, such as `rerun`, and is not logged.
        """
        if self.is_a_worker:
            return
        if report.outcome == "failed":
            error = getattr(report, "harness_error", None)
            said = str(report.longrepr).strip().rpartition("\n")[2]
            self.log.outcome(report.nodeid, failed, error or without_an_exception("Failed", said))
        elif report.outcome in ("passed", "skipped"):
            self.log.outcome(report.nodeid, report.outcome)


def _attach(report: "Any", call: "Any") -> None:
    """Attach a failed call's exception to its report, as data that can cross processes."""
    if call and call.excinfo and report.failed:
        report.harness_error = _record(call.excinfo.value)


def _record(error: "Any") -> "dict[str, object]":
    """Return the record of an exception, unwrapping the errors that pytest and doctest add."""
    name = type(error).__name__
    if name == "FixtureLookupError":
        return without_an_exception(
            name, error.msg or "fixture {!r} not found".format(error.argname)
        )
    if name == "UnexpectedException":
        error = error.exc_info[1]
    elif name in ("CollectError", "ConftestImportFailure"):
        error = error.__cause__ or error.__context__ or error
    return record_of(error)
