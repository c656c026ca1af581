"""The interpreter that runs the harness. Nothing is installed, and no network is needed."""

import os
import site
import sys

from packaging.utils import canonicalize_name

from harness import versions
from harness.catalog import torch as catalog
from harness.context import Context, Once
from harness.errors import Unavailable
from harness.hosts.selection import GpuRequest
from harness.model import Description, Package, Stack, StackRequest
from harness.runtimes.local import LocalRuntime
from harness.settings import this_machine
from harness.stacks.frameworks import torch
from harness.stacks.request import requirements_for
from harness.stacks.resolve import Resolver
from harness.verdicts.identity import unmet


class CurrentRuntime(LocalRuntime):
    name = "current"
    sealed = False

    def __init__(self, context: Context, resolver: Resolver, gpus: GpuRequest) -> None:
        super().__init__(context, resolver, gpus)
        self._described: Once[str, Description] = Once()

    def inherited(self) -> dict[str, str]:
        # Attempts get a fresh home, but packages installed under the real one are of this stack.
        env = {k: v for k, v in os.environ.items() if not k.startswith("HARNESS_PARAM_")}
        if env.get("PYTHONPATH"):
            folders = env["PYTHONPATH"].split(os.pathsep)
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
        return {**env, "PYTHONUSERBASE": site.getuserbase()}

    def describe(self, location: str) -> Description:
        describe = super().describe
        return self._described.get(location, lambda: describe(location))

    def install(self, stack: Stack) -> tuple[str, str | None]:
        return sys.executable, None

    def stack_for(self, request: StackRequest) -> Stack:
        found = self.describe(sys.executable)
        channel = _channel(found)
        differences = unmet(request, found)
        if request.channel and request.channel != channel:
            differences.append(f"torch from {channel}" if channel else "no wheel of torch")
        for requirement in requirements_for(request, found.python):
            version = found.packages.get(canonicalize_name(requirement.name))
            if not version or not requirement.specifier.contains(version, prereleases=True):
                differences.append(f"nothing that meets `{requirement}`")
        if differences:
            if torch.in_catalog(request):
                catalog.matching(request.torch or "", request)
            raise Unavailable(
                f"the current interpreter has {'; '.join(differences)}. "
                "Another --runtime can build this stack"
            )
        build = _catalog_build(found, channel)
        return Stack(
            platform=this_machine(),
            python=found.python,
            interpreter=(),
            packages=tuple(Package(*each, sha256=()) for each in sorted(found.packages.items())),
            torch=found.torch and found.torch.partition("+")[0],
            channel=channel,
            cuda=found.cuda,
            cudnn=found.cudnn,
            sass=build.sass if build else None,
            ptx=build.ptx if build else None,
        )


def _channel(found: Description) -> str | None:
    version = found.packages.get("torch")
    if version is None or not any("torch" in modules for modules in found.modules.values()):
        return None
    local = version.partition("+")[2]
    if not local:
        return "pypi"
    return "pytorch" if local == "cpu" or versions.cuda_of_variant(local) else None


def _catalog_build(found: Description, channel: str | None) -> catalog.Build | None:
    builds = catalog.builds().get((found.torch or "").partition("+")[0], ())
    return next((b for b in builds if (b.channel, b.cuda) == (channel, found.cuda)), None)
