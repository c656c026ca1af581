"""Hands files back to the harness, before the report.

Each line is a JSON list of a file's name and one piece of its content, in base64.
"""

import base64
import fnmatch
import json
import os
import stat
from typing import IO, Iterator, Optional, Sequence

_PIECE_BYTES = 3 << 16


def hand_back(folder: str, patterns: Sequence[str], most: int, out: IO[bytes]) -> Optional[str]:
    """Write the files in `folder` that match one of the glob `patterns` to the stream `out`.

    Return None, or the reason for failing, such as that the files take more than `most` bytes.
    """
    try:
        names = [n for n in _files(folder) if any(fnmatch.fnmatchcase(n, p) for p in patterns)]
        size = sum(os.path.getsize(os.path.join(folder, name)) for name in names)
        if size > most:
            return "they take {:,} bytes, and the limit is {:,}".format(size, most)
        for name in names:
            with open(os.path.join(folder, name), "rb") as file:
                piece = None
                while piece != b"":  # The last piece is empty, so an empty file has a line too.
                    piece = file.read(_PIECE_BYTES)
                    line = json.dumps([name, base64.b64encode(piece).decode()])
                    out.write(line.encode() + b"\n")
    except OSError as error:
        return error.strerror
    return None


def _files(folder: str) -> Iterator[str]:
    """Yield the regular files below a folder.

    Links are never followed, since the probe can read files that the confined code can't.
    """
    for parent, _, names in () if os.path.islink(folder) else os.walk(folder):
        for path in (os.path.join(parent, name) for name in sorted(names)):
            if stat.S_ISREG(os.lstat(path).st_mode):
                yield os.path.relpath(path, folder)
