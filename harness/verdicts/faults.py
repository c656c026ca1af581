"""Failures that are of our set-up and not of the code, however much they look like its."""

import re
from dataclasses import dataclass, replace

from harness.model import FRAMEWORKS, Attempt
from harness.text import last_lines, one_line
from harness.verdicts.failure import describe, error_texts, without_source

_LAST_WORDS = 5


@dataclass(frozen=True)
class Fault:
    cause: str
    pattern: re.Pattern[str]
    anywhere: bool = False  # a helper process prints it, and the exception doesn't repeat it


EXECUTABLE_STACK = Fault(
    "this build wants an executable stack, which glibc refuses from 2.41; run it in a container",
    re.compile(r"cannot enable executable stack"),
)
_FULL_SHM = "/dev/shm is full; raise `shm_size`"
_FAULTS = (
    EXECUTABLE_STACK,
    Fault(
        "the stack has no compiler; install gcc and g++",
        re.compile(
            r"Failed to find C(\+\+)? compiler|No working C\+\+ compiler|InvalidCxxCompiler"
            r"|No such file or directory: '(\S*/)?(gcc|g\+\+|cc|c\+\+)'"
            r"|\b(gcc|g\+\+|cc|c\+\+): (command )?not found"
        ),
    ),
    Fault(
        "the stack lacks a file that the compiler needs",
        re.compile(r"Python\.h: No such file|cannot find -lcuda\b|libcuda\.so cannot found"),
        anywhere=True,
    ),
    Fault(
        "the stack lacks a part of CUDA that XLA needs",
        re.compile(
            r"libdevice not found|Failed to launch ptxas|No PTX compilation provider"
            r"|Couldn't (invoke|find a suitable version of) ptxas"
        ),
    ),
    Fault(
        _FULL_SHM,
        re.compile(
            r"insufficient shared memory \(shm\)|out of shared memory\. Please try to raise"
            r"|unable to (write to file|allocate shared memory\(shm\) for file) </torch_"
            r"|while creating shared memory segment|No space left on device.*/dev/shm"
        ),
    ),
    Fault(
        "a disk is full, or /dev/shm, which `shm_size` sets", re.compile(r"No space left on device")
    ),
    Fault("the attempt's user has no name", re.compile(r"getpwuid\(\): uid not found")),
    Fault(
        "the stack lacks a library",
        re.compile(
            r"\blib(?!cuda\.so|nvidia-)[\w.+-]+: cannot open shared object file"
            r"|Could not load library libcudnn|Unable to load any of \{libcudnn"
        ),
    ),
)


_LAUNCHER = re.compile(
    r"\S*python[\d.]*: (No module named|can't open file|Error while finding module)"
    r"|(\S*/)?(ba)?sh: .*: (command )?not found$"
)


def launch_failure(attempt: Attempt) -> str | None:
    """What Python or a shell said, where a command ended because it found nothing to run."""
    last = last_lines(attempt.output)
    never_ran = attempt.exit_code in (1, 2, 127) and not attempt.raised and _LAUNCHER.match(last)
    return one_line(last) if never_ran else None


def own_fault(attempt: Attempt, framework: str | None) -> str | None:
    """For an attempt that failed."""
    importing = {name for raised in attempt.raised for name in raised.importing}
    messages = {message for raised in attempt.raised for _, message in raised.messages}
    for name in importing.intersection(FRAMEWORKS):
        # Another framework is just a package, and its broken import may be the failure sought.
        if name == framework or (name == "torch" and name in attempt.packages):
            return f"{name} does not import: {describe(attempt)}"
        if f"No module named '{name}'" in messages and (name == "torch" or not framework):
            return f"the code imports {name}, which this stack lacks; add a `{name}` axis"
    output = without_source(attempt.output)
    errors = "\n".join(error_texts(replace(attempt, output=""), whole_output=False))
    if not attempt.raised and not attempt.timed_out:
        errors += "\n" + last_lines(output, _LAST_WORDS)
    for fault in _FAULTS:
        text = f"{errors}\n{output}" if fault.anywhere else errors
        if found := fault.pattern.search(text):
            line = text[: found.end()].rpartition("\n")[2] + text[found.end() :].partition("\n")[0]
            return f"{fault.cause} ({one_line(line, 200)})"
    return f"{_FULL_SHM} ({describe(attempt)})" if attempt.shm_full else None
