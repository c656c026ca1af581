"""A job as a folder that runs with no probe: `run.sh`, and the files under `code`.

`shell` and `export` both use it.
"""

import shlex
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from harness.model import Job

SCRIPT = "run.sh"
CODE = "code"
# Each run gets a new writable folder and home, and a name, whichever user it has.
_START = """\
#!/bin/sh
# Runs the code in a fresh copy of its folder. Arguments take the place of its command.
here=$(cd "$(dirname "$0")" && pwd)
root=$(mktemp -d) && mkdir "$root/work" "$root/home" || exit 125
if [ -d "$here/code" ]; then cp -R "$here/code/." "$root/work" || exit 125; fi
cd "$root/work" || exit 125
id -un > /dev/null 2>&1 ||
  echo "harness:x:$(id -u):$(id -g)::$root/home:/bin/sh" 2> /dev/null >> /etc/passwd
USER=$(id -un 2> /dev/null) || USER=harness
export HOME="$root/home" USER LOGNAME="$USER" PYTHONUNBUFFERED=1
"""


def files_of(job: Job, settable: Collection[str] = ()) -> dict[str, Path | bytes]:
    """Whoever runs it can give other values to the variables in `settable`."""
    files = {f"{CODE}/{name}": source for name, source in job.files.items()}
    return {SCRIPT: _script(job, settable).encode(errors="replace"), **files}


def _script(job: Job, settable: Collection[str]) -> str:
    lines = []
    for name, value in job.env.items():
        if value is None:
            lines.append(f"unset {name}")
        elif name in settable:
            lines.append(f'export {name}="${{{name}:-{shlex.quote(value)}}}"')
        elif name == "PATH":
            lines.append(f'export PATH="$(dirname "$python")":{shlex.quote(value)}')
        else:
            lines.append(f"export {name}={shlex.quote(value)}")
    first, *rest = job.command
    program = '"$python"' if first in ("python", "python3") else shlex.quote(first)
    return "\n".join(
        [
            _START + "python=$(command -v python || command -v python3)",
            *lines,
            f"[ $# -gt 0 ] || set -- {' '.join([program, *map(shlex.quote, rest)])}",
            "# Not exec: a container's first process survives the signals that it sends itself.",
            '"$@"',
            "exit $?\n",
        ]
    )


def write(folder: Path, files: Mapping[str, Path | bytes]) -> None:
    for name, source in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            path.write_bytes(source)
            if source.startswith(b"#!"):
                path.chmod(0o755)
        elif source.is_dir():
            path.mkdir(exist_ok=True)
        else:
            shutil.copyfile(source, path)
            path.chmod(0o755 if source.stat().st_mode & 0o111 else 0o644)
