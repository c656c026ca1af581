"""Runs jobs in the interpreter that runs the harness, which needs no install and no network."""

import os
import site
import sys
from dataclasses import replace
from pathlib import Path

from harness.core.errors import Unavailable
from harness.core.model.stack import Description, Package, Stack, StackRequest
from harness.core.settings import this_machine
from harness.core.versions import MOVING
from harness.runtimes.base import Describe, Installed
from harness.runtimes.found import as_found, shortfalls
from harness.runtimes.local import LocalRuntime
from harness.stacks.frameworks import BY_NAME


class CurrentRuntime(LocalRuntime):
    name = "current"
    sealed = False

    def inherited(self) -> dict[str, str]:
        # Attempts get a fresh home, but the packages under the real home are part of this stack.
        env = {k: v for k, v in os.environ.items() if not k.startswith("HARNESS_PARAM_")}
        if env.get("PYTHONPATH"):
            folders = env["PYTHONPATH"].split(os.pathsep)
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
        return {**env, "PYTHONUSERBASE": site.getuserbase()}

    def stack_folders(self, installed: Installed) -> list[Path]:
        users = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        return [Path(each) for each in (sys.prefix, sys.base_prefix, *users)]

    def install(self, stack: Stack) -> Installed:
        return Installed(stack, sys.executable, None)

    def local_stack(self, request: StackRequest, describe: Describe) -> Stack:
        unknown = self.install(Stack(this_machine(), "", (), ()))
        found = describe(unknown, (request.framework or "torch",))
        differences = shortfalls(request, found)
        if request.lock and not differences:
            differences = _differences_from_lock(self.resolver.resolve(request), found)
        if differences:
            if request.framework and not request.wheel and request.release not in MOVING:
                BY_NAME[request.framework].refuse_offline(request)
            raise Unavailable(
                f"the current interpreter has {'; '.join(differences)}. "
                "Another --runtime can build this stack"
            )
        packages = tuple(Package(*each, sha256=()) for each in sorted(found.packages.items()))
        return as_found(replace(unknown.stack, packages=packages), request, found)


def _differences_from_lock(locked: Stack, found: Description) -> list[str]:
    """Return up to three differences between the locked stack and the installed packages.

    Only versions are compared, since an installed package doesn't say which file it came from.
    """
    wanted = {"Python": locked.python} | {each.name: each.version for each in locked.packages}
    has = {"Python": found.python} | found.packages
    return [
        f"{f'{name} {has[name]}' if name in has else f'no {name}'} where {locked.locked_by} has "
        f"{version}"
        for name, version in wanted.items()
        if has.get(name) != version
    ][:3]
