"""A run's folder: results.json and the logs."""

import contextlib
import itertools
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from filelock import FileLock, Timeout

from harness.errors import BadInput
from harness.files import digest, write_atomically
from harness.model import CellResult, Results, Scenario, Verdict
from harness.store import format


class RunFolder:
    def __init__(self, path: Path, resumed: Sequence[CellResult]) -> None:
        self.path = path
        self._resumed = {cell.fingerprint: cell for cell in resumed if _is_reusable(cell)}

    @property
    def is_resumed(self) -> bool:
        return bool(self._resumed)

    def earlier(self, fingerprint: str) -> CellResult | None:
        return self._resumed.get(fingerprint)

    def save(self, results: Results) -> None:
        replaced = {cell.fingerprint for cell in results.cells if _is_reusable(cell)}
        earlier = [cell for key, cell in self._resumed.items() if key not in replaced]
        # Compact while it is rewritten for each cell: indenting takes several times as long.
        text = format.to_json(results, earlier, indent=None if results.pending else 2)
        write_atomically(self.path / format.FILE_NAME, text)

    def new_log(self, cell_id: str) -> str:
        """A name that no saved cell points to, so that an interrupted rerun spoils no log."""
        for number in itertools.count(1):
            name = f"logs/{cell_id}{f'-{number}' if number > 1 else ''}.log"
            with contextlib.suppress(FileExistsError):
                (self.path / name).touch(exist_ok=False)
                return name
        raise AssertionError

    def read(self, log: str | None) -> str:
        try:
            return (self.path / log).read_text("utf-8", errors="replace") if log else ""
        except OSError:
            return ""

    def append(self, log: str, text: str) -> None:
        with (self.path / log).open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)


def _is_reusable(cell: CellResult) -> bool:
    return bool(cell.fingerprint) and Verdict.ERROR not in (cell.verdict, cell.control)


def default_path(home: Path, scenarios: Sequence[Scenario], resume: bool, suffix: str = "") -> Path:
    """A new folder for each run; to resume, the last one of the same scenario files."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", scenarios[0].path.stem)[:40]
    files = digest(sorted(str(scenario.path.resolve()) for scenario in scenarios))[:6]
    series = home / "runs" / f"{name}-{files}{suffix}"
    saved = list(series.glob(f"*/{format.FILE_NAME}")) if resume else []
    if saved:
        return max(saved, key=lambda path: path.stat().st_mtime_ns).parent
    return series / f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


@contextlib.contextmanager
def opened(path: Path, resume: bool) -> Iterator[RunFolder]:
    try:
        (path / "logs").mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / ".lock")
        lock.acquire(blocking=False)
    except Timeout:
        raise BadInput(f"another run is writing to {path}; wait, or choose another --out") from None
    except OSError as error:
        raise BadInput(f"can't write results to {path}: {error.strerror}") from error
    try:
        yield RunFolder(path, _previous(path / format.FILE_NAME, resume))
    finally:
        lock.release()


def _previous(file: Path, resume: bool) -> list[CellResult]:
    if not file.exists():
        return []
    try:
        results, earlier = format.read(file)
    except BadInput as error:
        raise BadInput(f"{error}\nIt was left as it is; choose another --out") from error
    if resume:
        return [*earlier, *results.cells]
    shutil.copyfile(file, file.with_name("results.previous.json"))
    return []
