"""Writes a set of files, each given by its content or its path, to a folder or a tar stream."""

import io
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

Files = Mapping[str, Path | bytes]

_BINARY, _FOR_A_GPU = (b"\x7fELF", b"!<arch>"), (".ptx", ".fatbin")
_LONG_AGO = 400_000_000  # in 1982, since a wheel can hold no date before 1980


def write_folder(folder: Path, files: Files) -> None:
    for name, source in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            path.write_bytes(source)
            if source.startswith(b"#!"):
                path.chmod(0o755)
        elif source.is_dir():
            path.mkdir(exist_ok=True)
        else:
            shutil.copyfile(source, path)
            path.chmod(0o755 if source.stat().st_mode & 0o111 else 0o644)


def write_archive(files: Files, pipe: IO[bytes], *, ages_binaries: bool = False) -> None:
    """Write the files to `pipe` as a tar stream.

    With `ages_binaries`, binaries get an old date, so that make never takes them to be newer than
    their sources.
    """
    # Not closed on an error: an archive that ended properly would be run with files missing.
    archive = tarfile.open(fileobj=pipe, mode="w|")  # noqa: SIM115
    for name, source in files.items():
        _add(archive, tarfile.TarInfo(name), source, ages_binaries)
    archive.close()


def _add(
    archive: tarfile.TarFile, entry: tarfile.TarInfo, source: Path | bytes, ages_binaries: bool
) -> None:
    if isinstance(source, bytes):
        entry.size = len(source)
        archive.addfile(entry, io.BytesIO(source))
        return
    stat = source.stat()
    entry.mode, entry.mtime = (0o755 if stat.st_mode & 0o111 else 0o644), int(stat.st_mtime)
    if source.is_dir():
        entry.type = tarfile.DIRTYPE
        archive.addfile(entry)
        return
    entry.size = stat.st_size
    with source.open("rb") as file:
        if ages_binaries and (file.read(7).startswith(_BINARY) or entry.name.endswith(_FOR_A_GPU)):
            entry.mtime = _LONG_AGO
        file.seek(0)
        archive.addfile(entry, file)
