"""The code and files of a scenario, laid out as an attempt's folder holds them."""

import os
import re
from pathlib import Path

from harness.scenario import notebook
from harness.scenario.document import Document, Location
from harness.scenario.paths import find, is_readable, walk
from harness.scenario.schema import ScenarioFile

SNIPPET_NAME = "snippet.py"
_CODE_KEYS = ("snippet", "script", "command")

Files = dict[str, Path | bytes]  # by their place in the folder


def add_code(
    document: Document, file: ScenarioFile, root: Path | None, files: Files
) -> tuple[str, ...]:
    """Adds the code and `files` to those of the project at `root`, and gives the command."""
    given = [key for key in _CODE_KEYS if getattr(file, key) is not None]
    if not given and not document.problems:
        document.complain((), "there is no code to run; add `snippet`, `script` or `command`")
    if len(given) > 1:
        document.complain((given[1],), f"`{given[0]}` and `{given[1]}` both give code; keep one")

    roots = [Path(os.path.abspath(document.path.parent))]
    command = tuple(_within(root, word) if root else word for word in file.command or ())
    if file.snippet is not None:
        name = _unused(SNIPPET_NAME, files)
        files[name] = file.snippet.encode(errors="replace")
        command = ("python", name)
    elif file.script and (script := find(document, ("script",), file.script)):
        # The ./ keeps a name that starts with a dash from being read as a flag.
        command = ("python", f"./{_add_script(document, script, root, files)}")
        roots.insert(0, script.parent)

    roots = [root, *roots] if root else roots
    for number, written in enumerate(file.files):
        location = ("files", number)
        if source := find(document, location, written):
            below = next((each for each in roots if source.is_relative_to(each)), source.parent)
            _add(document, location, source, below, files)
    return command


def _within(root: Path, word: str) -> str:
    """A full path into the project must name the attempt's copy, and not the user's own."""
    return re.sub(rf"(^|=){re.escape(str(root))}(?=/|$)", r"\1.", word)


def _unused(name: str, files: Files) -> str:
    while name in files:
        name = name.removesuffix(".py") + "_.py"
    return name


def _add_script(document: Document, script: Path, root: Path | None, files: Files) -> str:
    """Gives its name. In a project it keeps its place."""
    below = root if root and script.is_relative_to(root) else script.parent
    name = script.relative_to(below).as_posix()
    if script.is_dir():
        document.complain(("script",), f"`{script.name}` is not a Python file; name one")
    elif script.suffix.lower() == ".ipynb":
        # The suffix keeps a notebook from hiding a module of its own name.
        name = _unused(f"{name}.py", files)
        files[name] = notebook.as_script(document, script).encode(errors="replace")
    else:
        _add(document, ("script",), script, below, files)
    return name


def _add(document: Document, location: Location, source: Path, root: Path, files: Files) -> None:
    for path in walk(source):
        name = path.relative_to(root).as_posix()
        if not is_readable(path):
            document.complain(location, f"{path} is not a readable file; fix or remove it")
        elif files.setdefault(name, path) != path and not path.is_dir():
            document.complain(location, f"two files would be copied to `{name}`; rename one")
