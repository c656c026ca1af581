"""Lets a command finish its work after its output pipe or terminal has closed."""

import errno
import io
import os
import stat
import sys
from typing import Any, TextIO


class _Output(io.FileIO):
    """Drops what is written once the pipe or the terminal has closed."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._is_terminal = stat.S_ISCHR(os.fstat(descriptor).st_mode)
        self._has_failed = False

    def write(self, data: Any) -> int:
        if not self._has_failed:
            try:
                return super().write(data)
            except OSError as error:
                self._has_failed = True
                # A result that a full disk has cut short must not pass for a whole one.
                if self.fileno() == 1 and not self._means_closed(error):
                    raise
        return len(data)

    def _means_closed(self, error: OSError) -> bool:
        # Windows reports a closed pipe as EINVAL.
        closed = (errno.EBADF, errno.EINVAL, *([errno.EIO] if self._is_terminal else []))
        return isinstance(error, ConnectionError) or error.errno in closed


def survive_closing() -> None:
    """Make standard output and error drop writes, instead of raising, once their reader is gone.

    A stream that a caller has replaced is left alone.
    """
    if sys.stdout is sys.__stdout__:
        sys.stdout = _lasting(sys.stdout, 1)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _lasting(sys.stderr, 2)


def _lasting(stream: TextIO | None, descriptor: int) -> TextIO:
    if stream is None:
        # Fill the closed descriptor, or the next file opened would get it, and a child's output.
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        os.set_inheritable(descriptor, True)
        return open(descriptor, "w", encoding="utf-8", errors="replace", closefd=False)
    if sys.platform == "win32" and stream.isatty():
        return stream  # A Windows console is not written to as a file.
    buffer = io.BufferedWriter(_Output(descriptor))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
