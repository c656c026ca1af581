"""Reads a scenario's metrics from all that an attempt printed, however long that is.

The output goes to files first, so that matching costs the code that is measured no time.
"""

import re
import signal
import tempfile
from typing import IO, Any, Dict

_MOST_BYTES = 1 << 30
_BLOCK_BYTES = 1 << 22
_SECONDS_FOR_A_BLOCK = 10
_NOT_FINITE = re.compile(r"\b(nan|inf)\b", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


class Readings:
    def __init__(self, patterns: Dict[str, str], folder: str) -> None:
        self._patterns, self._folder = patterns, folder
        self._streams: Dict[int, IO[bytes]] = {}  # one file each, so that their lines don't mix
        self._size = 0
        self._problem = ""

    def add(self, stream: int, data: bytes) -> None:
        self._size += len(data)
        if self._size > _MOST_BYTES:
            self._problem = "the output is over 1 GiB, which is too long to read metrics from"
        if self._problem:
            return
        try:
            if stream not in self._streams:
                self._streams[stream] = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._streams[stream].write(data)
        except OSError as error:
            self._problem = "the output could not be kept to read metrics from: {}".format(error)

    def facts(self) -> Dict[str, Any]:
        """Return the report's fields about metrics, as a dict with one key.

        `readings` maps each metric to the texts that its pattern matched. If the metrics could not
        be read, `unread` says why instead.
        """
        if self._problem:
            return {"unread": self._problem}
        found = {}
        signal.signal(signal.SIGALRM, _give_up)
        for name, pattern in self._patterns.items():
            try:
                found[name] = self._groups(re.compile(pattern, re.MULTILINE))
            except TimeoutError:
                return {"unread": "the pattern of `{}` takes too long; simplify it".format(name)}
            except re.error as error:
                return {
                    "unread": "the stack's Python refuses the pattern of `{}`: {}".format(
                        name, error
                    )
                }
            finally:
                signal.alarm(0)
        return {"readings": found}

    def _groups(self, pattern: "re.Pattern[str]") -> "list[str]":
        found: "list[str]" = []
        for stream in self._streams.values():
            stream.seek(0)
            while True:
                block = stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES)
                if not block:
                    break
                signal.alarm(_SECONDS_FOR_A_BLOCK)
                text = _COLOUR.sub("", block.decode(errors="replace"))
                found += _groups_in(text, pattern)
        return found


def _groups_in(text: str, pattern: "re.Pattern[str]") -> "list[str]":
    """Return the first group of every match of `pattern`, including `nan` and `inf` values.

    A pattern that takes only digits would miss those, so it is also tried with digits in their
    place.
    """
    found = {match.start(1): (match.group(1) or "")[:100] for match in pattern.finditer(text)}
    with_digits, count = _NOT_FINITE.subn("1.1", text)
    for match in pattern.finditer(with_digits) if count else ():
        start = match.start(1)
        word = _NOT_FINITE.match(text, start + text.startswith(("-", "+"), start))
        if word:
            found[start] = text[start : word.end()]
    return list(found.values())


def _give_up(*_: object) -> None:
    raise TimeoutError
