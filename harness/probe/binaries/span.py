"""Reads a byte range of a file, with bounds checks."""

import struct
from typing import IO, Any


class Damaged(Exception):
    """The file is not what its headers say."""


class Span:
    def __init__(self, file: "IO[bytes]", start: int, size: int, what: str = "the file") -> None:
        self._file, self._start = file, start
        self.size, self.what = size, what

    def part(self, offset: int, size: int, what: str) -> "Span":
        if min(offset, size) < 0 or offset + size > self.size:
            raise self._too_short_for(what)
        return Span(self._file, self._start + offset, size, what)

    def up_to(self, size: int, offset: int = 0) -> bytes:
        if offset >= self.size:
            return b""
        self._file.seek(self._start + offset)
        return self._file.read(min(size, self.size - offset))

    def unpack(self, layout: str, offset: int, what: str) -> "tuple[Any, ...]":
        size = struct.calcsize(layout)
        content = self.up_to(size, offset)
        if len(content) < size:
            raise self._too_short_for(what)
        return struct.unpack(layout, content)

    def _too_short_for(self, what: str) -> Damaged:
        return Damaged("{} ends before {} does".format(self.what, what))
