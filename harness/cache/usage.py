"""Keeps the usage index: when each cache entry was last used, and whether a run is using it.

Each record is a file whose modification time is its last use. A run that uses the record holds a
shared lock on the file, which is released when the process ends.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import IO

from harness.cache.storage import Kind
from harness.core.context import Context
from harness.core.files import digest
from harness.core.serialization import key_of, read_cached


@dataclass(frozen=True)
class Record:
    kind: Kind
    title: str
    storage: str = field(metadata={"key": "shelf"})
    parts: Mapping[str, int]  # with estimated sizes; the last part is built last

    @cached_property
    def name(self) -> str:
        return digest(self.storage, list(self.parts))

    @property
    def top(self) -> str:
        return list(self.parts)[-1]


@dataclass(frozen=True)
class Use:
    record: Record
    last: float
    is_going_on: bool


class UsageIndex:
    def __init__(self, context: Context) -> None:
        self._processes = context.processes
        self._folder = context.settings.home / "ledger"

    def locked(self) -> contextlib.AbstractContextManager[Path]:
        """Return the lock to hold while starting to use a cache entry, or while removing one."""
        return self._processes.holding(self._folder / "ledger.lock")

    @contextlib.contextmanager
    def use(self, record: Record) -> Iterator[None]:
        path = self._path(record)
        stored = {key_of(each): getattr(record, each.name) for each in fields(record)}
        # Write in place, since other processes hold locks on this very file.
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
            _lock(file, shared=True)
            if file.read() != (content := json.dumps(stored).encode()):
                file.seek(0)
                file.write(content)
                file.truncate()
            os.utime(path)
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    os.utime(path)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Mark a command as running during the block, so that package lists are not pruned.

        A command may resolve a stack or read a wheel while it uses no record.
        """
        with contextlib.ExitStack() as until:
            # Ignore errors: a command that must write there reports them, and Windows has no flock.
            with contextlib.suppress(OSError, ImportError), self.locked():
                _lock(until.enter_context((self._folder / "runs.lock").open("a+b")), shared=True)
            yield

    def has_a_run(self) -> bool:
        with (
            contextlib.suppress(FileNotFoundError),
            (self._folder / "runs.lock").open("r+b") as file,
        ):
            return not _lock(file, shared=False)
        return False

    def uses(self) -> Iterator[Use]:
        """Yield each cache entry's record, when it was last used, and whether it is in use.

        A damaged record is skipped. The entry's next use rewrites it.
        """
        for path in sorted(self._folder.glob("*.json")):
            if (record := read_cached(path, Record)) and record.parts:
                with path.open("r+b") as file:
                    yield Use(record, path.stat().st_mtime, not _lock(file, shared=False))

    def forget(self, record: Record) -> None:
        self._path(record).unlink(missing_ok=True)

    def generation(self) -> int:
        """Return a counter that changes whenever something is removed from the cache.

        A lookup of what the cache holds stays valid only until the counter changes.
        """
        try:
            return int((self._folder / "era").stat().st_mtime)
        except OSError:
            return 0

    def next_generation(self) -> None:
        """Increase the counter that tells other runs that something was removed.

        The counter is an empty file's modification time, which can be set even on a full disk.
        """
        generation = self.generation() + 1
        (self._folder / "era").touch()
        os.utime(self._folder / "era", (generation, generation))

    def _path(self, record: Record) -> Path:
        return self._folder / f"{record.name}.json"


def _lock(file: IO[bytes], *, shared: bool) -> bool:
    import fcntl  # Windows has no fcntl, and no records either.

    try:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
