"""Finds the faults in an attempt's processes, and decides which of them fail the attempt."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from harness.core.model.attempt import Attempt, Fault
from harness.core.text import last_lines
from harness.verdicts import launchers, printed

_LAST_OUTPUT_LINES = 50
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")
_WORDS = "|".join(launchers.SIGNAL_MESSAGES)
_SAID_BY_BASH = re.compile(rf"^\S+: line \d+: +(\d+) ({_WORDS})\b", re.MULTILINE)
_SAID_BY_SH = re.compile(rf"^()({_WORDS})(?: \(core dumped\))?$", re.MULTILINE)


@dataclass(frozen=True)
class Faults:
    counted: tuple[Fault, ...] = ()  # They fail the attempt. The first is the one to report.
    tolerated: tuple[Fault, ...] = ()  # They are in places that code often allows to fail.

    @property
    def all(self) -> tuple[Fault, ...]:
        return self.counted + self.tolerated


def of(attempt: Attempt, *, whole_output: bool = False) -> Faults:
    """Return an attempt's faults, split into those that fail it and those that are tolerated.

    A fault with no message gets the last lines of the output, or all of it with `whole_output`.
    """
    found = [each for own in attempt.faults for each in (launchers.quoted_by(own), own) if each]
    found = list(_with_relayed_faults(_without_lost_peers(found)))
    found += _deaths(attempt, found)
    if attempt.gpu_error:
        found.append(Fault("gpu", messages=(("", attempt.gpu_error),)))
    if attempt.exit_code and not any(map(_explains_an_exit, found)):
        found.append(Fault("exit"))
    if any(_needs_the_output(each, found) for each in found):
        told = [each for each in attempt.faults if not launchers.is_from_launcher(each)]
        output = printed.error_output(attempt.output, told)
        output = output if whole_output else last_lines(output, _LAST_OUTPUT_LINES)
        found = [replace(f, output=output) if _needs_the_output(f, found) else f for f in found]
    counted = [each for each in found if _counts(each, attempt.exit_code)]
    tolerated = [each for each in found if not _counts(each, attempt.exit_code)]
    return Faults(tuple(sorted(counted, key=_report_order)), tuple(tolerated))


def ended_a_helper(fault: Fault) -> bool:
    """Return whether a fault ended a helper process, and the job did not go on after it."""
    return fault.role == "helper" and fault.place == "process" and not fault.outlived


def _counts(fault: Fault, exit_code: int | None) -> bool:
    """Return whether a fault fails the attempt, given the attempt's exit code."""
    if fault.place in ("test", "exit handler"):
        return fault.place == "test"
    if fault.role == "inline":  # `python -c` counts only if the shell exited with its exit code.
        own = launchers.signal_named((exit_code or 0) - 128) == fault.signal
        is_passed_on = own if fault.signal else exit_code == 1
        return is_passed_on and fault.place == "process" and not fault.outlived
    if "KeyboardInterrupt" in fault.classes and fault.role != "main":  # It was told to stop.
        return bool(exit_code)
    return fault.role != "helper"


def _explains_an_exit(fault: Fault) -> bool:
    """Return whether a fault accounts for a non-zero exit code.

    It does if it failed a test or ended a process of the job, and the job did not go on after it.
    """
    if fault.outlived or fault.kind == "gpu":
        return False
    is_of_the_job = fault.role not in ("helper", "inline")
    return fault.place == "test" or (fault.place == "process" and is_of_the_job)


def _only_passes_on(fault: Fault) -> bool:
    """Return whether a fault only reports a child's failure, or quotes another exception."""
    return launchers.reports_a_child(fault) or launchers.quoted_by(fault) is not None


def _report_order(fault: Fault) -> tuple[bool, ...]:
    """Return a sort key that puts the likeliest root cause first.

    An exception comes before a signal, since torch can abort in a destructor after a sticky CUDA
    error.
    """
    ends_the_main_process = fault.role == "main" and fault.place == "process"
    return (
        fault.kind == "gpu",
        _only_passes_on(fault),
        fault.kind == "exit",
        not ends_the_main_process,
        fault.kind == "signal" and ends_the_main_process,
    )


def _needs_the_output(fault: Fault, found: Sequence[Fault]) -> bool:
    """Return whether a fault has no message of its own, so that the output must explain it."""
    if launchers.is_from_launcher(fault):  # Its child may have printed an error and exited.
        return all(map(_only_passes_on, found))
    return fault.kind in ("signal", "exit")


def _without_lost_peers(faults: list[Fault]) -> list[Fault]:
    """Drop the lost-connection errors that follow from another process of the job ending first."""
    has_launcher = any(map(launchers.is_from_launcher, faults))
    causes = {
        each.pid
        for each in faults
        if each.role in ("main", "worker") and each.place == "process"
        if not (launchers.has_lost_a_peer(each) or _only_passes_on(each))
    }
    return [
        each
        for each in faults
        if not (
            each.role in ("main", "worker")
            and not each.test
            and not launchers.is_from_launcher(each)
            and launchers.has_lost_a_peer(each)
            and ((each.peer_left and has_launcher) or causes - {each.pid})
        )
    ]


def _with_relayed_faults(faults: list[Fault]) -> Iterator[Fault]:
    """Yield the faults, including the failures of children that the job's exceptions report.

    If a launcher or a checked subprocess call raised, the last helper process that failed counts as
    a worker. A signal that only such an exception names is added as a fault.
    """
    relays = [each for each in faults if _counts(each, 1) and launchers.reports_a_child(each)]
    ended = list(filter(ended_a_helper, faults))
    # Code may have survived several failed helpers, so only the last is taken for the cause.
    promoted = ended[-1] if relays and ended else None
    for fault in faults:
        yield replace(fault, role="worker") if fault is promoted else fault
    has_raised = any(each.role == "worker" and each.kind == "exception" for each in faults)
    known = {each.signal for each in faults if each.role != "helper" or each is promoted}
    for relay in relays:
        signal = launchers.signal_named_by(relay, root_only=has_raised)
        if signal and signal not in known:
            known.add(signal)
            yield Fault("signal", "worker", outlived=relay.outlived, signal=signal)


def _deaths(attempt: Attempt, found: Sequence[Fault]) -> list[Fault]:
    """Return a fault for each death by signal in the attempt that the faults in `found` omit.

    If the main process died of a signal, only that death counts. Otherwise the deaths are inferred
    from the exit code, an out-of-memory kill and the shell's messages.
    """
    if attempt.signal:
        is_known = any(each.role == "main" and each.signal == attempt.signal for each in found)
        return [] if is_known else [Fault("signal", signal=attempt.signal)]
    is_killed = any(script.state == "unreported" for script in attempt.scripts)
    passed_on = launchers.signal_named((attempt.exit_code or 0) - 128)
    signals = [passed_on if is_killed else None, is_killed and attempt.out_of_memory and "SIGKILL"]
    if not attempt.main_is_python:
        # sh names no process, so its message counts only if other evidence supports it.
        said = _SAID_BY_BASH.findall(attempt.output)
        said += _SAID_BY_SH.findall(attempt.output) if is_killed or passed_on else []
        pids = {str(each.pid) for each in attempt.faults}
        named = (launchers.SIGNAL_MESSAGES[words] for pid, words in said if pid not in pids)
        signals += [each for each in named if each in (*_CRASHES, passed_on)]
    known = {each.signal for each in found}
    new = dict.fromkeys(each for each in signals if each and each not in known)
    return [Fault("signal", "script", signal=signal) for signal in new]
