"""Where a launcher only says that its child failed, finds the child's own error."""

import builtins
import re
from dataclasses import replace

from harness.model import Attempt, Raised
from harness.scenario.schema import SIGNALS

_LAUNCHERS = {"ChildFailedError", "ProcessRaisedException", "ProcessExitedException"}
# torch catches an exception in a worker, and raises another that quotes it.
_QUOTES = re.compile(
    r"Caught \w+ in (?P<caught>DataLoader worker process \d+|replica \d+|pin memory thread)"
    r"|\s*-- (?P<spawned>Process \d+) terminated with the following error"
)
_QUOTED = re.compile(r"^(?:\w+\.)*(\w+)(?::\s(.*)|\s*)\Z", re.DOTALL)
_LAST_FRAME = re.compile(r'.*^  File "[^\n]*\n(?:^   [^\n]*\n)*', re.DOTALL | re.MULTILINE)
# What the other ranks raise once one has gone.
_KNOCK_ON = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|remote process exited|got signal: 15\b"
)
_WORKER_DIED = re.compile(r"DataLoader worker \(pid.*(killed by signal|exited unexpectedly)")
_BY_NUMBER = re.compile(r"exitcode\s*: -(\d+)")
_BY_NAME = re.compile(r"terminated with signal (SIG\w+)")
_IN_WORDS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
    "Killed": "SIGKILL",
}
_WORDS = "|".join(_IN_WORDS)


def is_of_a_launcher(raised: Raised) -> bool:
    return bool(_LAUNCHERS.intersection(raised.classes) or _WORKER_DIED.match(raised.message))


def unwrapped(attempt: Attempt) -> Attempt:
    """The launcher's own exception stays, but is no longer the one that ended the run."""
    ending = attempt.ending
    if attempt.stopped_by and (
        crash := re.search(f"Fatal Python error: ({_WORDS})", attempt.stacks)
    ):
        return replace(attempt, exit_code=None, signal=_IN_WORDS[crash[1]])
    if ending is None:
        return attempt
    others = [each for each in attempt.raised if each is not ending]
    cause, signal = _quoted(ending), _signal(ending)
    is_launcher = is_of_a_launcher(ending)
    if not (cause or is_launcher or "CalledProcessError" in ending.classes):
        return attempt
    children = [each for each in others if not (each.in_main_process or each.in_thread)]
    own = [each for each in children if not _KNOCK_ON.search(each.message)]
    if cause or own or signal:
        others = [each for each in others if each in own or each not in children]
    # A launcher stops at the first failure. Other code may have outlived several.
    cause = cause or next(iter(own or children if is_launcher else own[::-1]), None)
    if not (cause or is_launcher):
        return attempt
    promoted = [replace(cause, in_main_process=True)] if cause and not signal else []
    rest = [each for each in others if signal or each is not cause]
    raised = (*rest, replace(ending, in_main_process=False), *promoted)
    return replace(attempt, raised=raised, signal=attempt.signal or signal)


def _quoted(wrapper: Raised) -> Raised | None:
    text = wrapper.message
    opening, frames = _QUOTES.match(text), _LAST_FRAME.match(text)
    found = _QUOTED.match(text[frames.end() :]) if opening and frames else None
    if not (opening and found):
        return None
    name = found[1]
    known = getattr(builtins, name, None)
    parents = [each.__name__ for each in known.__mro__[1:-1]] if isinstance(known, type) else []
    classes = wrapper.classes if wrapper.classes[0] == name else (name, *(parents or ["Exception"]))
    where = opening["caught"] or opening["spawned"].lower()
    return Raised(classes, ((name, (found[2] or "").strip()),), where=where)


def _signal(wrapper: Raised) -> str | None:
    """That a child died of, other than the launcher's own SIGTERM."""
    text = "\n".join(message for _, message in wrapper.messages)
    if "ChildFailedError" in wrapper.classes:
        # The root cause comes last. A rank that ignores SIGTERM is then killed.
        others, _, root = text.rpartition("Root Cause")
        numbers = _BY_NUMBER.findall(root) + [n for n in _BY_NUMBER.findall(others) if n != "9"]
        names = ("SIG" + SIGNALS[n - 1] for n in map(int, numbers) if 0 < n <= len(SIGNALS))
        return next((name for name in names if name != "SIGTERM"), None)
    if "ProcessExitedException" in wrapper.classes and (named := _BY_NAME.search(text)):
        return named[1]
    worded = _WORKER_DIED.match(text) and re.search(f"killed by signal: ({_WORDS})", text)
    return _IN_WORDS[worded[1]] if worded else None
