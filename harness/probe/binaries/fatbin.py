"""Parses fat binaries. nvcc makes one for each source file, with an entry for each GPU target.

NVIDIA doesn't publish the layout, so the tests compare this parser with `cuobjdump`.
"""

from collections import Counter
from typing import Iterator, Optional, Pattern

from .span import Damaged, Span

MAGIC = b"\x50\xed\x55\xba"
_HEADER, _HEADER_SIZE = "<4s2xHQ", 16  # magic, its own size, its entries' size
_ENTRY, _ENTRY_SIZE = "<H2xIQ12xI8xQ", 48  # kind, its header's size, its code's size, target, flags
_KINDS = {1: "ptx", 2: "sass"}  # Others, such as code for the link-time optimiser, run on no GPU.
_SPECIFIC, _FAMILY = 1 << 20, 1 << 21
_COMPRESSED = 1 << 12 | 1 << 13 | 1 << 14 | 1 << 15
# A cubin starts with its kernels' names, and LZ4 leaves the first of them readable.
_NAMES_BYTES = 2048
# These limits are far above any real library's. They bound the cost of a malformed file.
_MOST_HEADERS, _MOST_TARGETS, _MOST_GROUPS = 1000000, 128, 1024


def target(number: int, suffix: str = "") -> str:
    """Return a GPU target as a dotted name, such as "9.0a" for sm_90a."""
    if not 10 <= number <= 999:
        raise Damaged("it names the target sm_{}, which can't be one".format(number))
    return "{}.{}{}".format(number // 10, number % 10, suffix)


class Group:
    """Counts for those fat binaries of one file that are compiled for the same GPU targets."""

    def __init__(self) -> None:
        self.entries: "Counter[tuple[str, str]]" = Counter()  # by kind and target
        self.fat_binaries = self.marked = self.compressed = 0


class Contents:
    """The GPU code in one file, as counts of its fat binaries grouped by their GPU targets.

    A fat binary also counts as marked if a kernel's name in it matches the regex `mark`.
    """

    def __init__(self, mark: "Optional[Pattern[bytes]]" = None) -> None:
        self.groups: "dict[frozenset[tuple[str, str]], Group]" = {}
        self._mark = mark
        self._headers = 0

    def count_headers(self, count: int = 1) -> None:
        self._headers += count
        if self._headers > _MOST_HEADERS:
            raise Damaged("it has over {:,} headers".format(_MOST_HEADERS))

    def add(self, entries: "Counter[tuple[str, str]]") -> Group:
        group = self.groups.setdefault(frozenset(entries), Group())
        if len(self.groups) > _MOST_GROUPS:
            raise Damaged("it has over {:,} different lists of targets".format(_MOST_GROUPS))
        group.entries.update(entries)
        group.fat_binaries += 1
        return group

    def read_fat_binaries(self, section: Span) -> None:
        offset = _after_padding(section, 0)
        while offset < section.size:
            self.count_headers()
            magic, header_size, size = section.unpack(_HEADER, offset, "a fat binary")
            if magic != MAGIC or header_size < _HEADER_SIZE:
                raise Damaged("{} holds something other than fat binaries".format(section.what))
            self._read_one(section.part(offset + header_size, size, "a fat binary"))
            offset = _after_padding(section, offset + header_size + size)

    def _read_one(self, fat_binary: Span) -> None:
        entries: "Counter[tuple[str, str]]" = Counter()
        compressed, marked = 0, None
        for kind, number, flags, code in self._entries(fat_binary):
            suffix = "a" if flags & _SPECIFIC else "f" if flags & _FAMILY else ""
            entries[kind, target(number, suffix)] += 1
            if len(entries) > _MOST_TARGETS:
                raise Damaged("a fat binary has over {} targets".format(_MOST_TARGETS))
            compressed += bool(flags & _COMPRESSED)
            if self._mark and marked is None:
                marked = bool(self._mark.search(code.up_to(_NAMES_BYTES)))
        if entries:
            group = self.add(entries)
            group.compressed += compressed
            group.marked += bool(marked)

    def _entries(self, fat_binary: Span) -> "Iterator[tuple[str, int, int, Span]]":
        offset = 0
        while offset < fat_binary.size:
            self.count_headers()
            kind, header_size, size, number, flags = fat_binary.unpack(_ENTRY, offset, "an entry")
            if header_size < _ENTRY_SIZE:
                raise Damaged("an entry's header is too short")
            code = fat_binary.part(offset + header_size, size, "an entry")
            if kind in _KINDS:
                yield _KINDS[kind], number, flags, code
            offset += header_size + size


def _after_padding(section: Span, offset: int) -> int:
    size = _HEADER_SIZE
    while True:
        block = section.up_to(size, offset)
        rest = block.lstrip(b"\0")
        offset += len(block) - len(rest)
        if rest or not block:
            return offset
        size = min(size * 16, 1 << 20)
