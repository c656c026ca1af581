"""Builds a stack's layers as images, each `FROM` the one before and named by its content."""

import itertools
import re
import tempfile
from functools import partial
from pathlib import Path

from harness.context import Context, Once
from harness.errors import HarnessError
from harness.files import digest
from harness.model import Custom, Stack
from harness.processes import Finished, Interrupted
from harness.runtimes import recipe
from harness.runtimes.engines import Engine
from harness.settings import Network
from harness.stacks import uv
from harness.text import one_line, size, without_credentials

LOCAL_BASE_IMAGE = "harness-base:local"
_REPOSITORY = "localhost/cuda-harness"


class Images:
    def __init__(self, context: Context, engine: Engine) -> None:
        self._context = context
        self._engine = engine
        self._bases: Once[str | None, tuple[str, str]] = Once()
        self._layers: Once[str, None] = Once()

    def base(self, custom: Custom) -> tuple[str, str]:
        """The name and id of the image that a stack starts from."""
        own = custom.image or custom.base_image
        return self._bases.get(own, lambda: self._find(own) if own else self._find_default())

    def _find_default(self) -> tuple[str, str]:
        name = self._context.settings.base_image
        if name is None and (found := self._engine.image_id(LOCAL_BASE_IMAGE)):
            return LOCAL_BASE_IMAGE, found
        advice = "; with no registry in reach, run `make base-image` or set HARNESS_BASE_IMAGE"
        return self._find(name or recipe.DEFAULT_BASE_IMAGE, "base image", advice)

    def _find(self, name: str, kind: str = "image", advice: str = "") -> tuple[str, str]:
        context, engine = self._context, self._engine
        if found := engine.image_id(name):
            return name, found
        with context.progress.doing(f"Pulling the {kind} {name}"):
            pulled = engine.ask("pull", name, timeout=None)
        if found := engine.image_id(name):
            return name, found
        reason = f"the {kind} {name} can't be pulled{advice} ({pulled.complaint})"
        raise HarnessError(reason, pulled.log)

    def build(self, stack: Stack) -> tuple[str, str]:
        """The image's name and id."""
        context = self._context.with_indexes(stack.indexes)
        steps = self._steps(context, stack)
        if not steps:
            key = self.base(stack.custom)[1]
            return key, key  # by its id, since a tag may move during the run
        image = steps[-1][1]
        if found := self._engine.image_id(image):
            return image, found
        where = f" on {self._engine.label}" if self._engine.address else ""
        self._context.progress.say(f"Building {stack.label}{where}")
        for step in steps:
            self._layers.get(step[1], partial(self._ensure, context, *step))
        return image, self._engine.image_id(image) or image

    def has(self, stack: Stack) -> bool:
        if stack.custom.image or stack.custom.base_image:
            return False  # Asking would pull it.
        steps = self._steps(self._context.with_indexes(stack.indexes), stack)
        return self._engine.image_id(steps[-1][1]) is not None

    def _steps(self, context: Context, stack: Stack) -> list[tuple[str, str, recipe.Layer]]:
        """Each layer, with the image that it starts from and its own."""
        parent, key = self.base(stack.custom)
        steps = []
        for layer in recipe.layers(context, stack):
            # A wheel's hash is in the lock beside it.
            contents = {
                n: text.decode() for n, text in layer.files.items() if isinstance(text, bytes)
            }
            key = digest(key, layer.instructions, contents)
            steps.append((parent, f"{_REPOSITORY}:{key}", layer))
            parent = steps[-1][1]
        return steps

    def _ensure(self, context: Context, parent: str, tag: str, layer: recipe.Layer) -> None:
        address, key = self._engine.address, tag.rpartition(":")[2]
        name = digest(key, address) if address else key
        lock = context.settings.home / "locks" / f"image-{name}.lock"
        download = f" ({size(layer.download_bytes)})" if layer.download_bytes else ""
        with context.processes.holding(lock):
            if self._engine.image_id(tag):
                return
            with (
                context.progress.doing(f"  {layer.title}{download}"),
                tempfile.TemporaryDirectory(prefix="harness-build-") as folder,
            ):
                recipe.write_context(
                    Path(folder), f"FROM {parent}\n\n{layer.instructions}", [layer]
                )
                finished = self._run_build(context.settings.network, tag, folder, layer)
        if finished.code:
            raise HarnessError(f"building {layer.title} failed: {_cause(finished)}", finished.log)

    def _run_build(self, network: Network, tag: str, folder: str, layer: recipe.Layer) -> Finished:
        index = {k: v for k, v in network.index_variables.items() if k in layer.instructions}
        if any(without_credentials(value) != value for value in index.values()):
            self._context.progress.say_once(
                "Your index's address holds a password, which the images' history will keep. "
                "Don't publish them."
            )
        # By name alone, so that the values stay off the command line.
        arguments = {**index, **network.proxies}
        command = self._engine.command("build", "--force-rm", "--tag", tag, *self.network_flags())
        command += [f"--build-arg={name}" for name in arguments]
        try:
            return self._context.processes.run(
                [*command, folder], env=self._engine.environment(arguments)
            )
        except Interrupted as stopped:
            # The classic builder removes its container only some time after its client has gone.
            containers = re.findall(r"Running in ([0-9a-f]{12})", stopped.finished.stdout)
            if containers and not self._context.processes.is_cut_off:
                self._engine.remove(containers[-1])
                self._engine.ask("wait", "--", containers[-1], cleanup=True)
            raise

    def network_flags(self) -> list[str]:
        name = self._context.settings.build_network
        if name is None and not self._engine.has_default_network():
            self._context.progress.say_once(
                "The engine has no bridge, so builds use the host's network."
            )
            name = "host"
        return [f"--network={name}"] if name else []


def _cause(finished: Finished) -> str:
    """The installer's own words where there are any; the builder only repeats the command."""
    lines = [re.sub(r"^(#\d+ )?\d+\.\d+ ", "", line) for line in finished.log.splitlines()]
    failed = [n for n, line in enumerate(lines) if line.startswith(recipe.SETUP_FAILED)]
    if failed:
        before = [line for line in lines[: failed[0]] if line.strip() and "--->" not in line]
        said = "" if "/opt/locks/" in before[-1] else f": {before[-1]}"
        return one_line(lines[failed[0]] + said)
    for number, line in enumerate(lines):
        if re.match(r"\s*(error:|E: |curl: \(|critical libmamba|.*No space left on device)", line):
            causes = itertools.takewhile(lambda text: text.startswith(" "), lines[number + 1 :])
            return uv.explain("\n".join([line, *causes]))
    return finished.complaint
