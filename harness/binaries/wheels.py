"""Unpacks the binaries in a wheel one at a time, with size limits against zip bombs."""

import io
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from harness.core.errors import HarnessError
from harness.core.text import one_line, size
from harness.probe.binaries import formats
from harness.probe.binaries.span import Damaged

# Real wheels unpack to two or three times their size, and deflate can reach a thousand.
_MOST_GROWTH, _ANY_WHEEL_BYTES = 50, 64 << 20
_BLOCK_BYTES = 1 << 20
_ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(EOFError, OverflowError, RuntimeError, ValueError),
)


def opened(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except _ZIP_ERRORS as error:
        raise Damaged("it is cut short, or no zip archive") from error


def candidates(wheel: zipfile.ZipFile, packed: int) -> list[zipfile.ZipInfo]:
    """Return the files in a wheel that may be binaries. `packed` is the wheel's size in bytes."""
    members = [
        member
        for member in sorted(wheel.infolist(), key=lambda member: member.filename)
        if member.file_size and formats.may_be_binary(member.filename.rpartition("/")[2])
    ]
    # The declared sizes are safe to use: zipfile never unpacks more than a member declares.
    total = sum(max(each.file_size, each.compress_size) for each in members)
    if total > packed * _MOST_GROWTH + _ANY_WHEEL_BYTES:
        raise Damaged(f"its {size(packed)} would unpack to {size(total)}, as a zip bomb's would")
    return members


@contextmanager
def unpacked(wheel: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """Unpack one file of a wheel to a temporary file, and yield that open file.

    A file is needed because a binary's headers are read out of order. If `member` is not a binary,
    yield only its first bytes.
    """
    blocks = _blocks(wheel, member)
    head = next(blocks, b"")
    if not formats.reader_for(head):
        yield io.BytesIO(head)
        return
    folder = tempfile.gettempdir()
    if member.file_size > shutil.disk_usage(folder).free:
        raise HarnessError(
            f"{one_line(member.filename)} needs {size(member.file_size)} in {folder}, which "
            "has less; TMPDIR names another folder"
        )
    with tempfile.TemporaryFile() as file:
        file.write(head)
        file.writelines(blocks)
        yield file


def _blocks(wheel: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    # zipfile unpacks the other methods with no limit on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damaged("it is not compressed with deflate, as a wheel's files are")
    if member.flag_bits & 1:
        raise Damaged("it is encrypted")
    try:
        with wheel.open(member) as file:
            yield file.read(formats.HEAD_BYTES)
            while block := file.read(_BLOCK_BYTES):
                yield block
    except (*_ZIP_ERRORS, OSError) as error:
        raise Damaged(f"it does not unpack ({one_line(str(error)) or 'cut short'})") from error
