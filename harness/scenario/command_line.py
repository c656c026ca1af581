"""The scenario that `harness run --torch ... -- COMMAND` stands for."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from harness.errors import BadInput
from harness.model import Device, Scenario
from harness.scenario.document import parse
from harness.scenario.load import from_document

_USUAL_REQUIREMENTS = "requirements.txt"
# After a comma, an upper bound or an exception goes on with the range before it.
_ONE_VALUE = re.compile(r"\s*[>~][^,]*(?:,\s*[<!][^,]*)*|\s*<[^,]*,\s*>[^,]*|[^,]+")


@dataclass(frozen=True)
class CommandLine:
    """The current folder is its project."""

    command: Sequence[str]
    axes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as typed
    requirements: Sequence[str] | None = None  # None: the usual file, where there is one
    mounts: Sequence[str] = ()
    failure: str | None = None
    success: str | None = None
    timeout: str | None = None
    save: Path | None = None


def scenario_of(line: CommandLine, device: Device | None, repeat: int | None) -> Scenario:
    """It is read as a file is, so that the one which is saved means the same."""
    here = Path.cwd()
    path = Path(os.path.abspath(line.save or f"{here.name}.unsaved"))
    if line.save and os.path.lexists(path):
        raise BadInput(f"{line.save} exists, and was left as it is; name another file")

    def from_the_file(written: str) -> str:
        if os.path.isabs(written) or written.startswith("~"):
            return written
        return Path(os.path.relpath(here / written, path.parent)).as_posix()

    requirements = line.requirements
    is_usual = requirements is None and (here / _USUAL_REQUIREMENTS).is_file()
    mounts = (mount.partition(":") for mount in line.mounts)
    keys: dict[str, Any] = {
        "name": here.name,
        "project": from_the_file("."),
        "requirements": [
            from_the_file(each)
            for each in ([_USUAL_REQUIREMENTS] if is_usual else requirements or ())
        ],
        "mounts": [from_the_file(source) + colon + rest for source, colon, rest in mounts],
        "command": list(line.command),
        "device": device,
        "failure": line.failure and {"text": line.failure},
        "success": line.success and {"text": line.success},
        "timeout": line.timeout,
        "repeat": repeat,
        "matrix": {
            axis: [
                from_the_file(value) if value.endswith(".whl") and "://" not in value else value
                for each in typed
                for value in map(str.strip, _ONE_VALUE.findall(each))
            ]
            for axis, typed in line.axes.items()
        },
    }
    given = {key: value for key, value in keys.items() if value}
    text = yaml.safe_dump(given, sort_keys=False, default_flow_style=None, width=100)
    document = parse(path, text, origin="the command line")
    if is_usual:
        document.notices.append(f"Using {_USUAL_REQUIREMENTS}; --no-requirements leaves it out.")
    if line.save:
        document.notices.append(f"Saved as {line.save}.")
    scenario = from_document(document)
    if line.save:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise BadInput(f"can't write {line.save}: {error.strerror}") from error
    return scenario
