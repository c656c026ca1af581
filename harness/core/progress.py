"""Notices and progress, on standard error."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness.core.secrets import scrub
from harness.core.text import inert, printable

if TYPE_CHECKING:
    from rich.status import Status

_HEARTBEAT_SECONDS = 30


class Progress:
    """Prints progress lines for a CI log. A terminal also gets a live line of current work."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._lock = threading.RLock()
        self._said: set[str] = set()
        self._under_way: list[tuple[str, float]] = []
        self._status: Status | None = None

    def say(self, message: str) -> None:
        if self._quiet:
            return
        # A closed terminal must not stop the cleanup that follows it.
        with self._lock, contextlib.suppress(OSError):
            print(inert(printable(scrub(message))), file=sys.stderr, flush=True)

    def say_once(self, message: str) -> None:
        with self._lock:
            if message not in self._said:
                self._said.add(message)
                self.say(message)

    @contextlib.contextmanager
    def doing(self, work: str, *, announce: bool = True) -> Iterator[None]:
        """Show `work` and its elapsed time during the block: live, or every 30 s in a log."""
        if announce:
            self.say(work)
        entry = (printable(scrub(work)), time.monotonic())
        done = threading.Event()
        with self._lock:
            self._under_way.append(entry)
        watcher = threading.Thread(target=self._watch, args=(entry, done), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
            with self._lock:
                self._under_way.remove(entry)
                if self._status and not self._under_way:
                    self._status.stop()
                    self._status = None

    def _watch(self, entry: tuple[str, float], done: threading.Event) -> None:
        work, started = entry
        live = not self._quiet and sys.stderr.isatty()
        while not done.wait(1 if live else _HEARTBEAT_SECONDS):
            if live:
                self._show_live()
            else:
                self.say(f"  {time.monotonic() - started:.0f} s so far: {work.strip()}")

    def _show_live(self) -> None:
        from rich.console import Console
        from rich.text import Text

        with self._lock:
            now = time.monotonic()
            lines = [f"{now - started:.0f} s  {work}" for work, started in self._under_way]
            if self._status is None:
                self._status = Console(stderr=True).status("")
                self._status.start()
            self._status.update(Text("\n".join(lines)))
