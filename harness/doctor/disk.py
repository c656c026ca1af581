"""Checks that there is enough disk space for stacks."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness.core.engines import Engine
from harness.core.model.doctor_report import Check
from harness.core.text import size
from harness.doctor.system import System

# A recent torch downloads up to 3 GiB, and takes about twice that once installed.
_NO_STACK, _FEW_STACKS = 2 << 30, 20 << 30
_WINDOWS_DRIVE = Path("/mnt/c")
_PRUNE = "`harness cache list` shows what stacks take, and `harness cache prune` frees it."


def checks(home: Path, engine: Engine | None, system: System) -> Iterator[Check]:
    """Yield checks of the disks that hold stacks.

    `engine` is the container engine that a run would use, if any.
    """
    if not os.access(home, os.W_OK):
        fix = "Make it yours, or set HARNESS_HOME to another folder."
        yield Check("disk", "fault", f"HARNESS_HOME, {home}, can't be written to", fix)
    elif system.wsl and re.match(r"/mnt/[a-z](/|$)", str(home)):
        fix = "Set HARNESS_HOME to a folder of WSL2's own, such as ~/.cache/cuda-harness."
        yield Check("disk", "warning", f"{home} is on a Windows drive, which is slow here", fix)
    places = {f"HARNESS_HOME ({home})": home}
    if engine and engine.store_folder:
        places[f"{engine.name}'s images"] = Path(engine.store_folder)
    if system.wsl and _WINDOWS_DRIVE.is_dir():
        # WSL2's disk is a file that grows, so it reports more room than there may be.
        places["Windows' drive C:, where WSL2's disk usually grows"] = _WINDOWS_DRIVE
    disks: dict[int, tuple[int, list[str]]] = {}
    for name, folder in places.items():
        try:
            disk = disks.setdefault(folder.stat().st_dev, (shutil.disk_usage(folder).free, []))
            disk[1].append(name)
        except OSError as error:
            yield Check("disk", "unchecked", f"the room for {name}: {error.strerror}")
    for free, names in disks.values():
        yield of_room(free, " and ".join(names))
    if engine and not engine.store_folder:
        finding = f"{engine.name} doesn't say which local folder holds its images"
        yield Check("disk", "unchecked", finding, f"`{engine.name} system df` shows their size.")


def of_room(free: int, what: str) -> Check:
    finding = f"{size(free)} free for {what}"
    if free < _NO_STACK:
        return Check("disk", "fault", f"{finding}: too little for a CUDA stack", _PRUNE)
    if free < _FEW_STACKS:
        return Check("disk", "warning", f"{finding}; a recent CUDA stack takes 5 GiB or so", _PRUNE)
    return Check("disk", "ok", finding)
