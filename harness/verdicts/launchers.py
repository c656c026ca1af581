"""Interprets exceptions that only relay the failure of a child process."""

import re

from harness.core.model.attempt import Fault
from harness.scenario.schema import SIGNALS

_LAUNCHERS = {"ChildFailedError", "ProcessRaisedException", "ProcessExitedException"}
# torch and unittest catch an exception, and raise another that quotes it.
_QUOTES = re.compile(
    r"Caught \w+ in (?P<caught>DataLoader worker process \d+|replica \d+|pin memory thread)"
    r"|\s*-- (?P<spawned>Process \d+) terminated with the following error"
    r"|Failed to import test module"
)
_QUOTED = re.compile(r"^(?:\w+\.)*(\w+)(?::\s(.*)|\s*)\Z", re.DOTALL)
_LAST_FRAME = re.compile(r'.*^  File "[^\n]*\n(?:^   [^\n]*\n)*', re.DOTALL | re.MULTILINE)
_LOST_A_PEER = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|remote process exited|got signal: 15\b"
)
_WORKER_DIED = re.compile(r"DataLoader worker \(pid.*(killed by signal|exited unexpectedly)")
_BY_NUMBER = re.compile(r"exitcode\s*: -(\d+)")
_BY_NAME = re.compile(r"(?:terminated with signal |died with <Signals\.)(SIG\w+)")
SIGNAL_MESSAGES = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
    "Killed": "SIGKILL",
}


def signal_named(number: int) -> str | None:
    return "SIG" + SIGNALS[number - 1] if 0 < number <= len(SIGNALS) else None


def is_from_launcher(fault: Fault) -> bool:
    """Return whether torchrun, `spawn` or a DataLoader raised this because a worker failed."""
    return bool(_LAUNCHERS.intersection(fault.classes) or _WORKER_DIED.match(fault.message))


def reports_a_child(fault: Fault) -> bool:
    """Return whether a launcher or `subprocess` raised this fault because a child failed."""
    return is_from_launcher(fault) or "CalledProcessError" in fault.classes


def has_lost_a_peer(fault: Fault) -> bool:
    """Return whether a fault is the error that a process raises after a peer process has ended."""
    is_cut_off = fault.classes[:1] == ("EOFError",) and not fault.message
    return is_cut_off or bool(_LOST_A_PEER.search(fault.message))


def quoted_by(wrapper: Fault) -> Fault | None:
    """Return the exception whose traceback is quoted in `wrapper`'s message, or None."""
    text = wrapper.message
    opening = _QUOTES.match(text)
    frames = _LAST_FRAME.match(text) if opening else None
    found = _QUOTED.match(text[frames.end() :]) if frames else None
    if not (opening and found):
        return None
    name = found[1]
    classes = wrapper.classes if wrapper.classes[0] == name else wrapper.quoted_classes
    return Fault(
        "exception",
        wrapper.role,
        wrapper.place,
        wrapper.pid,
        wrapper.outlived,
        classes=classes if classes[:1] == (name,) else (name, "Exception"),
        messages=((name, (found[2] or "").strip()),),
        where=opening["caught"] or (opening["spawned"] or "").lower() or None,
        test=wrapper.test,
    )


def signal_named_by(wrapper: Fault, *, root_only: bool) -> str | None:
    """Return the signal that a child died of, according to the launcher's exception `wrapper`.

    The SIGTERM that torchrun itself sends is ignored. With `root_only`, only torchrun's "Root
    Cause" section is read.
    """
    text = "\n".join(message for _, message in wrapper.messages)
    if "ChildFailedError" in wrapper.classes:
        # torchrun's "Root Cause", which comes last, is only the first failure that it noticed.
        others, _, root = text.rpartition("Root Cause")
        numbers = _BY_NUMBER.findall(root if root_only else f"{root}\n{others}")
        names = (signal_named(int(number)) for number in numbers)
        return next((name for name in names if name and name != "SIGTERM"), None)
    if named := _BY_NAME.search(text):
        return named[1]
    words = "|".join(SIGNAL_MESSAGES)
    worded = _WORKER_DIED.match(text) and re.search(f"killed by signal: ({words})", text)
    return SIGNAL_MESSAGES[worded[1]] if worded else None
