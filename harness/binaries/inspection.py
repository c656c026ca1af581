"""Reports the GPU code in a library, in a wheel, or in all libraries and wheels in a folder."""

import stat
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from harness.binaries import targets, wheels
from harness.core.errors import BadInput
from harness.core.model.stack import Kernels
from harness.core.progress import Progress
from harness.probe.binaries import formats, owners, search
from harness.probe.binaries.fatbin import Contents
from harness.probe.binaries.span import Damaged

_READABLE = "a wheel, an ELF or Windows binary, a static library, a fatbin, a cubin or PTX"
_ZIPPED = (".whl", ".zip", ".egg")
_PACKED = (".conda", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".deb", ".rpm")


@dataclass(frozen=True)
class Library(Kernels):
    framework: str | None = None  # the framework that the library belongs to
    compressed: int = 0  # the number of compressed fatbin entries


@dataclass(frozen=True)
class Framework:
    """A framework that was found, and the GPU targets that most of its kernels are built for."""

    name: str
    folder: str  # its install folder or wheel; empty if that is the inspected path itself
    sass: tuple[str, ...]
    ptx: tuple[str, ...]


@dataclass(frozen=True)
class Unread:
    path: str
    reason: str


@dataclass(frozen=True)
class Inspection:
    path: str
    binaries: int  # the number of binaries read, with or without GPU code
    frameworks: tuple[Framework, ...]
    libraries: tuple[Library, ...]
    unread: tuple[Unread, ...]


def inspect(path: Path, progress: Progress) -> Inspection:
    found = _Search(progress)
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            found.folder(path)
        elif not stat.S_ISREG(mode):
            raise BadInput(f"{path}: it is neither a file nor a folder")
        elif path.suffix in _PACKED:
            raise BadInput(f"{path}: of archives only wheels are read; unpack it first")
        elif path.suffix in _ZIPPED:
            found.wheel(path, "")
        elif not found.file(path, path.name, path.absolute().as_posix()):
            raise BadInput(f"{path}: it is not {_READABLE}")
    except (OSError, Damaged) as error:
        raise BadInput(f"{path}: {_reason(error)}") from error
    return found.result(path)


class _Search:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._binaries = 0
        self._read: list[tuple[owners.Library, Contents]] = []
        self._unread: list[Unread] = []

    def folder(self, root: Path) -> None:
        def name_of(path: str) -> str:
            return Path(path).relative_to(root).as_posix()

        def failed(path: str, error: Exception) -> None:
            if Path(path) == root:
                raise error
            self._unread.append(Unread(name_of(path), _reason(error)))

        def is_wanted(name: str) -> bool:
            return name.endswith(".whl") or formats.may_be_binary(name)

        # Inside an environment, the parent folders tell which package a library belongs to.
        above = f"{root.resolve().as_posix()}/"
        above = above if owners.environment_of(above) else ""
        for path in search.each_once(search.files_in(str(root), is_wanted, failed)):
            name = name_of(path)
            try:
                if name.endswith(".whl"):
                    self.wheel(Path(path), f"{name}/")
                else:
                    self.file(Path(path), name, above + name)
            except (OSError, Damaged) as error:
                failed(path, error)

    def file(self, path: Path, name: str, place: str) -> bool:
        with path.open("rb", buffering=0) as file:
            return self._binary(file, owners.Library(name, place))

    def wheel(self, path: Path, prefix: str) -> None:
        reading = self._progress.doing(f"Reading {path.name}", announce=False)
        with reading, wheels.opened(path) as wheel:
            for member in wheels.candidates(wheel, path.stat().st_size):
                name = prefix + member.filename
                try:
                    with wheels.unpacked(wheel, member) as file:
                        self._binary(file, owners.Library(name))
                except Damaged as error:
                    self._unread.append(Unread(name, _reason(error)))

    def _binary(self, file: IO[bytes], library: owners.Library) -> bool:
        contents = formats.read(file, library.mark)
        if contents is None:
            return False
        self._binaries += 1
        if contents.groups:
            self._read.append((library, contents))
        return True

    def result(self, path: Path) -> Inspection:
        libraries = [Library(**row) for row in owners.rows(self._read)]
        own: dict[tuple[str, str], list[Library]] = {}
        for each in libraries:
            if each.framework and each.owner == "framework":
                folder = owners.environment_of(each.library).rstrip("/")
                own.setdefault((each.framework, folder), []).append(each)
        frameworks = []
        for (name, folder), parts in own.items():
            general = targets.general(parts)
            frameworks.append(Framework(name, folder, general.sass or (), general.ptx or ()))
        return Inspection(
            str(path), self._binaries, tuple(frameworks), tuple(libraries), tuple(self._unread)
        )


def _reason(error: Exception) -> str:
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return f"it can't be read, since {error}"
