"""Removes the containers that Docker's classic builder leaves behind when the engine crashes.

That builder runs each step of a build in a container.
"""

import contextlib
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from harness.core.engines import Engine
from harness.core.errors import HarnessError
from harness.runtimes.build_cache import MARK
from harness.runtimes.registry import KEY_LABEL

# Users' containers inherit our images' label, so a build step is recognised by its command.
_STOPPED_STEP = re.compile(
    rf"^(\w+) (Created|Dead|Exited \(\d+\))[^\"]*\".*? (?:'?{MARK} |'?#\(nop\) )", re.MULTILINE
)
_KILLED_WITH_THE_ENGINE = "Exited (255)"


class _Step(NamedTuple):
    id: str
    state: str


@contextlib.contextmanager
def replacing_crashed(engine: Engine, key: str, tag: str) -> Iterator[None]:
    """Remove the containers that crashed builds of a layer left, while the block builds it.

    A run with another HARNESS_HOME may be building the same layer, and its live step can look like
    a crashed step. A live step moves on in the time that a whole build takes, so a doubtful
    container is removed only if it is unchanged after the block.
    """
    before = _stopped(engine, key)
    killed = {step for step in before if step.state == _KILLED_WITH_THE_ENGINE}
    _remove(engine, killed)  # At once, since half a layer takes room that the build needs.
    yield
    with contextlib.suppress(HarnessError):  # A slow answer must not fail a finished build.
        if (doubtful := before - killed) and engine.image_id(tag):
            _remove(engine, doubtful & _stopped(engine, key))


def remove_stopped(engine: Engine, key: str, tag: str) -> bool:
    """Remove the stopped build containers of a layer, and return whether there were any.

    Containers on top of the finished layer are kept, since they come from a user's own build.
    """
    if steps := _stopped(engine, key):
        steps -= _stopped(engine, key, f"--filter=ancestor={tag}")
    _remove(engine, steps)
    return bool(steps)


def _stopped(engine: Engine, key: str, *filters: str) -> set[_Step]:
    if engine.name != "docker":
        return set()
    flags = [f"--filter=label={KEY_LABEL}={key}", "--format={{.ID}} {{.Status}} {{.Command}}"]
    listed = engine.ask("ps", "--all", "--no-trunc", *flags, *filters).stdout
    return {_Step(*found) for found in _STOPPED_STEP.findall(listed)}


def _remove(engine: Engine, steps: Collection[_Step]) -> None:
    """Remove the containers, but never by force: a container that has started since is in use."""
    if steps:
        engine.ask("rm", "--volumes", *(step.id for step in steps), timeout=None)
