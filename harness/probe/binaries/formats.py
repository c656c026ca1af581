"""Finds the GPU code in ELF and Windows files, static libraries, cubins and PTX.

It reads headers in place, and runs in stacks that have no package to read them with.
"""

import re
import struct
from collections import Counter
from typing import IO, Callable, Iterator, Optional, Pattern

from . import fatbin
from .fatbin import Contents
from .span import Damaged, Span

Reader = Callable[[Span, Contents], None]

HEAD_BYTES = 4096  # enough to tell the format by
_BINARY_SUFFIX = re.compile(r"\.(so(\.\d\w*)*|a|o|dll|pyd|exe|fatbin|cubin|ptx)\Z", re.IGNORECASE)
_ELF, _ARCHIVE = b"\x7fELF", b"!<arch>\n"
_PTX_TARGET = re.compile(rb"^\.version \d.*\n\s{0,9}\.target sm_(\d{2,3})([af]?)", re.MULTILINE)
_CUDA_MACHINE, _NO_BITS, _EXTENDED = 190, 8, 0xFFFF
# Struct layouts by ELF class: the file header from `e_machine` on, and a section's name, type,
# offset, size and link.
_ELF_LAYOUTS = {1: ("<H12xII6xHHH", "<II8xIII"), 2: ("<H20xQI6xHHH", "<II16xQQI")}
# Like cuobjdump, read relocatable code only if there is no linked code, or it would count twice.
_ELF_SECTIONS, _WINDOWS_SECTIONS = (b".nv_fatbin", b"__nv_relfatbin"), (b".nv_fatb", b"__nv_rel")
_CUBIN_ATTRIBUTES = b".nv.compat"


def may_be_binary(name: str) -> bool:
    """Return whether a file name could be a binary's, so that a search opens few files.

    A name with no extension counts, since programs have none.
    """
    return "." not in name or bool(_BINARY_SUFFIX.search(name))


def reader_for(head: bytes) -> "Optional[Reader]":
    """Return the reader for a file that starts with `head`, or None for an unknown format."""
    if head.startswith(_ELF):
        return _read_elf
    if head.startswith(_ARCHIVE):
        return _read_archive
    if head.startswith(fatbin.MAGIC):
        return lambda file, contents: contents.read_fat_binaries(file)
    if head.startswith(b"MZ") and b"PE\0\0" in head:
        return _read_windows
    return _read_ptx if _PTX_TARGET.search(head) else None


def read(file: "IO[bytes]", mark: "Optional[Pattern[bytes]]" = None) -> "Optional[Contents]":
    """Return the GPU code in a file, or None if it is no binary. Raise `Damaged` if malformed."""
    whole = Span(file, 0, file.seek(0, 2))
    reader = reader_for(whole.up_to(HEAD_BYTES))
    if reader is None:
        return None
    contents = Contents(mark)
    reader(whole, contents)
    return contents


def _read_ptx(file: Span, contents: Contents) -> None:
    for number, suffix in _PTX_TARGET.findall(file.up_to(HEAD_BYTES))[:1]:
        contents.add(Counter([("ptx", fatbin.target(int(number), suffix.decode()))]))


def _read_elf(file: Span, contents: Contents) -> None:
    word_size, byte_order, abi = file.unpack("<4xBB2xB", 0, "the ELF header")
    if byte_order == 2:
        return  # CUDA has no big-endian host.
    if word_size not in _ELF_LAYOUTS:
        raise Damaged("the ELF header is of no known class")
    machine, _, flags, *_ = file.unpack(_ELF_LAYOUTS[word_size][0], 18, "the ELF header")
    sections = _elf_sections(file, word_size, contents)
    if machine == _CUDA_MACHINE:
        attributes = b"".join(s.up_to(3) for name, s in sections if name == _CUBIN_ATTRIBUTES)
        contents.add(Counter([("sass", _cubin_target(abi, flags, attributes))]))
    else:
        _read_sections(file, sections, _ELF_SECTIONS, contents)


def _elf_sections(file: Span, word_size: int, contents: Contents) -> "Iterator[tuple[bytes, Span]]":
    header, layout = _ELF_LAYOUTS[word_size]
    _, table, _, stride, count, names_index = file.unpack(header, 18, "the ELF header")
    if not table:
        raise Damaged("its table of sections was stripped")
    if stride < struct.calcsize(layout):
        raise Damaged("the rows in its table of sections overlap")

    def section(index: int) -> "tuple[int, ...]":
        return file.unpack(layout, table + index * stride, "the table of sections")

    # Numbers too large for the header are in the first section.
    count = count or section(0)[3]
    names_index = section(0)[4] if names_index == _EXTENDED else names_index
    file.part(table, count * stride, "the table of sections")
    contents.count_headers(count)
    _, _, offset, size, _ = section(names_index)
    names = file.part(offset, size, "the list of sections' names")
    for name_at, kind, offset, size, _ in map(section, range(count)):
        name = names.up_to(16, name_at).partition(b"\0")[0]
        if kind != _NO_BITS and name in (*_ELF_SECTIONS, _CUBIN_ATTRIBUTES):
            yield name, file.part(offset, size, "the section " + name.decode())


def _cubin_target(abi: int, flags: int, attributes: bytes) -> str:
    """Return the GPU target of a cubin, from its ELF flags and its `.nv.compat` section.

    CUDA 13 moved the marker of an architecture-specific target from the flags to that section.
    """
    if abi < 8:
        number, is_specific = flags & 0xFF, bool(flags & 0x800)
    else:
        number, is_specific = flags >> 8 & 0xFF, bool(flags & 8) or attributes == b"\x02\x09\x01"
    return fatbin.target(number, "a" if is_specific and number >= 90 else "")


def _read_windows(file: Span, contents: Contents) -> None:
    [start] = file.unpack("<I", 60, "the DOS header")
    signature, count, optional_size = file.unpack("<4s2xH12xH2x", start, "the PE header")
    if signature != b"PE\0\0":
        raise Damaged("the PE header is not where it should be")
    contents.count_headers(count)

    def sections() -> "Iterator[tuple[bytes, Span]]":
        for index in range(count):
            offset = start + 24 + optional_size + index * 40
            name, used, size, at = file.unpack("<8sI4xII", offset, "the table of sections")
            if name in _WINDOWS_SECTIONS:
                yield name, file.part(at, min(used, size), "the section " + name.decode())

    _read_sections(file, sections(), _WINDOWS_SECTIONS, contents)


def _read_sections(
    file: Span,
    sections: "Iterator[tuple[bytes, Span]]",
    preferred: "tuple[bytes, ...]",
    contents: Contents,
) -> None:
    found = [each for each in sections if each[0] in preferred and each[1].size]
    if sum(section.size for _, section in found) > file.size:
        raise Damaged("its sections overlap")
    best = min((name for name, _ in found), key=preferred.index, default=None)
    for name, section in found:
        if name == best:
            contents.read_fat_binaries(section)


def _read_archive(file: Span, contents: Contents) -> None:
    offset = len(_ARCHIVE)
    while offset < file.size:
        contents.count_headers()
        size, end = file.unpack("<48x10s2s", offset, "a member's header")
        if end != b"`\n" or not size.strip().isdigit():
            raise Damaged("a member of the archive has no header")
        member = file.part(offset + 60, int(size), "a member")
        if member.up_to(len(_ELF)) == _ELF:
            _read_elf(member, contents)
        offset += 60 + member.size + member.size % 2
