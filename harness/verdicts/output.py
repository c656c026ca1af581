"""Compares what two runs printed. Numbers get a tolerance, and spacing doesn't count."""

import itertools
import math
import re

from harness.model import OutputRule
from harness.text import one_line

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_BEFORE_A_UNIT = r"[-+]?\d+\.\d+(?:[eE][-+]?\d+)?(?=[^\W\d])"
# A number is no part of a name, a hash or a version.
_TOKEN = re.compile(rf"(?<![\w.])({_NUMBER}(?!\w|\.\d)|{_BEFORE_A_UNIT})|\w+|\S")


def difference(reference: str, output: str, rule: OutputRule) -> str | None:
    for theirs, ours in itertools.zip_longest(_TOKEN.finditer(reference), _TOKEN.finditer(output)):
        if not (theirs and ours and _same(theirs, ours, rule)):
            return f"printed {_line_at(ours)} in place of {_line_at(theirs)}"
    return None


def _same(one: re.Match[str], other: re.Match[str], rule: OutputRule) -> bool:
    if one[1] and other[1]:
        return math.isclose(float(one[1]), float(other[1]), rel_tol=rule.rtol, abs_tol=rule.atol)
    return one[0] == other[0]


def _line_at(token: re.Match[str] | None) -> str:
    if token is None:
        return "nothing more"
    before = token.string[: token.start()].rpartition("\n")[2][-30:]
    after = token.string[token.start() :].partition("\n")[0]
    return f"`{one_line(before + after, 70)}`"
