"""The wheels that an index lists, and their metadata, with no more of each fetched than that."""

import io
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email import message_from_bytes
from functools import partial
from pathlib import Path
from typing import IO, Any

import pypi_simple
import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.core import versions
from harness.core.context import Context
from harness.core.errors import HarnessError
from harness.core.files import sha256_of
from harness.stacks import outages, web
from harness.stacks.index import Index
from harness.stacks.servers import Servers

File = pypi_simple.DistributionPackage

_FOR_US = re.compile(r"-(?:cp|py)(\d)(\d*)-(\w+)-[\w.]*linux\w*_x86_64[\w.]*\.whl")
_BLOCK_BYTES, _LARGEST_TEXT = 256 << 10, 4 << 20


@dataclass(frozen=True)
class Metadata:
    requirements: tuple[Requirement, ...]
    files: tuple[str, ...]
    version_py: str  # the text of that module, where its package has one

    def bound(self, name: str, *operators: str) -> str | None:
        """The version that it asks of a package whose name fits the pattern."""
        asked = (r for r in self.requirements if re.fullmatch(name, canonicalize_name(r.name)))
        found = (s.version for r in asked for s in r.specifier if s.operator in operators)
        return next(filter(versions.is_version, found), None)


def pythons_of(files: list[File]) -> set[str]:
    """Without free-threaded builds, which stacks don't use."""
    tags = (_FOR_US.search(file.filename) for file in files)
    return {f"{tag[1]}.{tag[2]}" for tag in tags if tag and tag[2] and not tag[3].endswith("t")}


class Wheels:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._index, self._servers = Index(context), Servers(context)

    def releases(self, name: str, folder: str | None = None) -> dict[str, list[File]]:
        """Final, unyanked wheels for Linux on x86-64, the oldest release first."""
        found: dict[str, list[File]] = {}
        for file in self._listed(name, folder):
            version = file.version or ""
            if _FOR_US.search(file.filename) and versions.is_version(version):
                found.setdefault(version, []).append(file)
        return {
            version: files
            for version in sorted(found, key=versions.parse)
            if not versions.parse(version).is_prerelease
            and (files := [file for file in found[version] if not file.is_yanked])
        }

    def _listed(self, name: str, folder: str | None) -> list[File]:
        if folder is None:
            return list(self._index.offered(name).values())
        try:
            page = self._servers.page(folder, name)
        except HarnessError as error:
            if outages.status_of(error.__cause__) == 403:
                return []  # as PyTorch's index answers for what it lacks
            raise
        return page.packages if page else []

    def metadata(self, files: list[File]) -> Metadata:
        file = files[-1]
        try:
            with self._opened(file) as content, zipfile.ZipFile(content) as wheel:
                names = wheel.namelist()
                [main] = [n for n in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)]
                asked = message_from_bytes(_text(wheel, main)).get_all("Requires-Dist", [])
                module = f"{file.project}/version.py"
                version_py = _text(wheel, module).decode() if module in names else ""
            return Metadata(tuple(map(Requirement, asked)), tuple(names), version_py)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            reason = f"the metadata of {file.filename} could not be read ({web.cause(error)})"
            raise HarnessError(reason) from error

    @contextmanager
    def downloaded(self, file: File) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, Path(file.filename).name)
            with self._context.progress.doing(f"Downloading {file.filename}"):
                self._index.download(file.url, path)
            if file.digests.get("sha256", found := sha256_of(path)) != found:
                raise HarnessError(f"{path.name} lacks the SHA-256 that its index gives")
            yield path

    @contextmanager
    def _opened(self, file: File) -> Iterator[IO[bytes]]:
        if size := web.ask(self._context, file.url, partial(_size_in_ranges, file.url)):
            yield io.BufferedReader(_Remote(self._context, file.url, size), _BLOCK_BYTES)
        else:
            with self.downloaded(file) as path, path.open("rb") as content:
                yield content


def _text(wheel: zipfile.ZipFile, name: str) -> bytes:
    with wheel.open(name) as member:
        return member.read(_LARGEST_TEXT)


def _size_in_ranges(url: str, client: requests.Session) -> int | None:
    """None where the server gives only whole files."""
    with client.get(
        url, headers={"Range": "bytes=0-0"}, stream=True, timeout=web.timeout()
    ) as answer:
        size = answer.headers.get("Content-Range", "").rpartition("/")[2]
        return int(size) if answer.status_code == 206 and size.isdigit() else None


class _Remote(io.RawIOBase):
    def __init__(self, context: Context, url: str, size: int) -> None:
        self._context, self._url, self._size, self._position = context, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        content = web.ask(self._context, self._url, partial(self._up_to, end))
        buffer[: len(content)], self._position = content, end
        return len(content)

    def _up_to(self, end: int, client: requests.Session) -> bytes:
        wanted = {"Range": f"bytes={self._position}-{end - 1}"}
        answer = client.get(self._url, headers=wanted, timeout=web.timeout())
        answer.raise_for_status()
        if len(answer.content) != end - self._position:
            raise web.Garbled("it gave another part of the file")
        return answer.content
