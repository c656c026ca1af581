"""What an error's own words say of its cause. No I/O."""

import re
from collections.abc import Container

from harness.text import one_line
from harness.verdicts.failure import without_source


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


OUT_OF_MEMORY = _any_of(
    r"out of (host )?memory",
    r"_STATUS_ALLOC_FAILED",
    r"RESOURCE_?EXHAUSTED",
    r"MemoryError",
    r"memory error in alloc",
    r"can(no|')t allocate memory",
    r"std::bad_alloc",
)
NO_KERNEL = _any_of(
    r"no kernel image is available",
    r"invalid device function",
    r"_STATUS_ARCH_MISMATCH",
    r"CUDA_ERROR_NO_BINARY_FOR_GPU",
)
# Mistakes too, but ones that a GPU would report in the same words.
SLIP = _any_of(
    r"^(Name|UnboundLocal|ZeroDivision|Indentation)Error", r"(list|tuple|string) index out of range"
)
# No release of a framework makes these right.
MISTAKE = _any_of(
    r"(?<!list )(?<!tuple )(?<!string )index out of range",
    r"(index|target) -?\d+ (is )?out of (bounds|range)",
    r"indices\[[\d,]+\] = -?\d+ is not in",
    r"cur_target >= 0 && cur_target < n_classes",
    r"should be between 0 and 1",
    r"size mismatch",
    r"shapes cannot be multiplied",
    r"must match the size of tensor",
    r"must be equal to input_size",
    r"is invalid for input of size",
    r"to have \d+ channels, but got",
    r"expected hidden(\[\d\])? size",
    r"expected all tensors to be on the same device",
    r"tensors are not at the same device",
    r"backward can only be called in training mode",
    r"input type .* and weight type .* should be the same",
)
# These say that the code wants other versions, which no neighbour may happen to have.
WANTS_OTHER_VERSIONS = _any_of(
    r"^(Import|ModuleNotFound|Attribute|Syntax)Error",
    r"unexpected keyword argument|takes no keyword arguments",
    r"deprecated|no longer supported|has been removed",
)
NOT_ON_THE_CPU = _any_of(
    r"not implemented for '(Half|BFloat16|Float8\w*)'",
    r"from the 'CPU' backend",
    r"(not|only) (supported|implemented) (on|for) (the )?CPU",
    r"CPU implementation .* only supports",
    r"only supports (the )?NHWC",
)
# In the line of source that failed.
ASKS_FOR_A_GPU = _any_of(
    r"is_available|is_cuda|device_count|_devices\(", r"gpus?\w*\[", r"^assert\b.*(cuda|gpu)"
)
_KERNEL_CHECK = re.compile(r"Assertion `.*?[`'] failed")
_FRAME = re.compile(r'^\s*File "(.+)", line (\d+).*(?:\n {4,}(?!File ")(.*))?', re.MULTILINE)
_OF_AN_INDEX = _any_of(r"index|idx|\bind\b", r"n_classes")


def failed_index_check(log: str) -> str | None:
    """What a GPU kernel printed, where it stopped at an index out of range."""
    lines = (line for line in without_source(log).splitlines() if "thread: [" in line)
    checks = (found[0] for line in lines if (found := _KERNEL_CHECK.search(line)))
    return next((one_line(check, 200) for check in checks if _OF_AN_INDEX.search(check)), None)


def last_own_line(log: str, files: Container[str]) -> tuple[str, str]:
    """The place and source of the innermost frame in the user's own files, or two empty texts."""
    for attempt in log.split("\n=== attempt "):
        for path, line, source in reversed(_FRAME.findall(attempt)):
            name = re.sub(r"^(/.*/work/)?(\./)?", "", path)
            if name in files:
                return f"{name}, line {line}", source
    return "", ""
