"""Reads what Docker's and Podman's clients print when a container does not run. No I/O."""

import re
from dataclasses import replace

from harness.core.processes import Finished
from harness.core.text import one_line

_CONNECTION_ERROR = re.compile(
    r"error waiting for container|error during connect|unexpected EOF|connection reset|"
    r"broken pipe|Cannot connect|failed to connect to the docker API|has exited with",
    re.IGNORECASE,
)
# The engine quotes the hook's line, in some versions with its line break escaped.
_HOOK_ERROR = re.compile(r"nvidia-container-cli: (?:(?!: unknown\.?$)[^\\\n])+", re.MULTILINE)
_UNMET_REQUIREMENT = re.compile(r"unsatisfied condition: ([^,\\\n:]+)")
_PREFIX = re.compile(r"^(docker: )?Error( response from daemon)?: ")
_NOT_STARTED = 125


def is_connection_error(finished: Finished) -> bool:
    return bool(_CONNECTION_ERROR.search(finished.stderr))


def did_not_start(finished: Finished) -> bool:
    """Return whether the engine or NVIDIA's hook refused to start the container."""
    if is_connection_error(finished):
        return False
    return finished.code == _NOT_STARTED or "Error response from daemon" in finished.stderr


def cause(finished: Finished) -> str:
    """Return why the container did not start, without the text that the engine wraps around it."""
    if hook := _HOOK_ERROR.search(finished.stderr):
        return one_line(hook[0])
    before_usage = finished.stderr.partition("\nUsage:")[0]
    return _PREFIX.sub("", replace(finished, stderr=before_usage).complaint).rstrip(".")


def unmet_requirement(text: str) -> str | None:
    """Return the image's driver requirement that NVIDIA's hook found unmet, as `cuda>=12.6`."""
    found = _UNMET_REQUIREMENT.search(text)
    return found[1].strip() if found else None
