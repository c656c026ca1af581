"""The code and files of a scenario, laid out as an attempt's folder holds them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from harness.scenario.document import Document, Location
from harness.scenario.schema import ScenarioFile

SNIPPET_NAME = "snippet.py"
_CODE_KEYS = ("snippet", "script", "command")


def read_sources(
    document: Document, file: ScenarioFile
) -> tuple[tuple[str, ...], dict[str, Path | bytes]]:
    """The command, and the files by their place in the folder."""
    given = [key for key in _CODE_KEYS if getattr(file, key) is not None]
    if not given and not document.problems:
        document.complain((), "there is no code to run; add `snippet`, `script` or `command`")
    if len(given) > 1:
        document.complain((given[1],), f"`{given[0]}` and `{given[1]}` both give code; keep one")

    folder = Path(os.path.abspath(document.path.parent))
    roots = [folder]
    files: dict[str, Path | bytes] = {}
    command = tuple(file.command or ())
    if file.snippet is not None:
        files[SNIPPET_NAME] = file.snippet.encode(errors="replace")
        command = ("python", SNIPPET_NAME)
    elif file.script and (script := _find(document, ("script",), folder, file.script)):
        if script.is_dir() or script.suffix == ".ipynb":
            document.complain(("script",), f"`{file.script}` is not a Python file; name one")
        files[script.name] = script
        # The ./ keeps a name that starts with a dash from being read as a flag.
        command = ("python", f"./{script.name}")
        roots.insert(0, script.parent)

    for number, written in enumerate(file.files):
        location = ("files", number)
        if source := _find(document, location, folder, written):
            root = next((root for root in roots if source.is_relative_to(root)), source.parent)
            _add(document, location, source, root, files)
    return command, files


def _find(document: Document, location: Location, folder: Path, written: str) -> Path | None:
    for spelling in (written, re.sub(r"\\", "/", written)):
        path = Path(os.path.abspath(folder / os.path.expanduser(spelling)))
        if os.path.exists(path):
            return path
    document.complain(
        location, f"`{written}` does not exist; paths are relative to the scenario, in {folder}"
    )
    return None


def _add(
    document: Document, location: Location, source: Path, root: Path, files: dict[str, Path | bytes]
) -> None:
    for path in _walk(source, frozenset()):
        name = path.relative_to(root).as_posix()
        if not (path.is_file() or path.is_dir()) or not os.access(path, os.R_OK):
            document.complain(location, f"{path} is not a readable file; fix or remove it")
        elif files.setdefault(name, path) != path and not path.is_dir():
            document.complain(location, f"two files would be copied to `{name}`; rename one")


def _walk(path: Path, parents: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, since their targets don't exist inside a container."""
    if path.is_dir() and path.resolve() in parents:
        return
    yield path
    if path.is_dir() and os.access(path, os.R_OK | os.X_OK):
        for child in sorted(path.iterdir()):
            # Bytecode is of one Python, and changes when no source has.
            if child.name != "__pycache__":
                yield from _walk(child, parents | {path.resolve()})
