"""A lock that many threads can share or one can hold alone."""

import threading
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from harness.core.processes import POLL_SECONDS, Processes

T = TypeVar("T", bound=Hashable)


class SharedLock(Generic[T]):
    """A readers-writer lock that favours writers. Waiting ends when `processes` is stopped."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders: dict[object, tuple[Collection[T], set[T]]] = {}
        self._wanted_alone = 0

    @contextmanager
    def shared(self, processes: Processes, uses: Collection[T] = ()) -> Iterator[set[T]]:
        """Hold the lock in shared mode, and yield the set of resources that other holders use.

        Each holder lists its own resources in `uses`. The yielded set keeps growing, to cover every
        holder that overlaps in time with this one.
        """
        holder, of_others = object(), set[T]()
        with self._changed:
            while self._wanted_alone:
                self._wait(processes)
            for theirs, seen_by_them in self._holders.values():
                of_others.update(theirs)
                seen_by_them.update(uses)
            self._holders[holder] = uses, of_others
        try:
            yield of_others
        finally:
            with self._changed:
                del self._holders[holder]
                self._changed.notify_all()

    @contextmanager
    def exclusive(self, processes: Processes) -> Iterator[None]:
        holder = object()
        try:
            with self._changed:
                self._wanted_alone += 1
                while self._holders:
                    self._wait(processes)
                self._holders[holder] = (), set()
            yield
        finally:
            with self._changed:
                self._holders.pop(holder, None)
                self._wanted_alone -= 1
                self._changed.notify_all()

    def _wait(self, processes: Processes) -> None:
        self._changed.wait(POLL_SECONDS)
        processes.check()
