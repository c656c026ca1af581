"""Isolated environments on this machine, for where there is no container engine."""

import os
import shutil
from pathlib import Path

from harness.context import Context
from harness.errors import HarnessError
from harness.files import digest
from harness.hosts.selection import GpuRequest
from harness.model import Attempt, Job, Stack
from harness.runtimes import marks
from harness.runtimes.local import LocalRuntime
from harness.runtimes.transport import FIND_HOOK, PROBE_DIR
from harness.settings import this_machine
from harness.stacks import conda, uv
from harness.stacks.resolve import Resolver
from harness.text import size
from harness.versions import leading

# Anything else could bring the host's own Python packages or cuDNN into the stack.
_PASSED_ON = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "TMPDIR", "TZ")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class VenvRuntime(LocalRuntime):
    name = "venv"

    def __init__(self, context: Context, resolver: Resolver, gpus: GpuRequest) -> None:
        super().__init__(context, resolver, gpus)
        self._stacks: dict[str, Stack] = {}  # by interpreter

    def inherited(self) -> dict[str, str]:
        env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        with_driver = [f for f in folders if f and os.path.exists(Path(f, "libcuda.so.1"))]
        if with_driver:
            env["LD_LIBRARY_PATH"] = os.pathsep.join(with_driver)
        network = self.context.settings.network
        if network.ca_bundle:
            env["SSL_CERT_FILE"] = env["REQUESTS_CA_BUNDLE"] = str(network.ca_bundle)
        # Compilers of a cluster's modules or a conda environment are found through the user's PATH.
        path = os.pathsep.join(filter(None, [os.environ.get("PATH"), _SYSTEM_PATH]))
        return {**env, **network.proxies, "PATH": path, "LANG": "C.UTF-8"}

    def install(self, stack: Stack) -> tuple[str, str | None]:
        if stack.platform != this_machine():
            raise HarnessError(
                f"the stack is for {stack.platform} and this machine is {this_machine()}; "
                f"pass --platform {this_machine()}"
            )
        folder = self.context.settings.home / "venvs" / stack.id
        location = str(folder / "bin" / "python")
        self._stacks[location] = stack
        return location, digest(self._ensure(stack, folder))

    def run(self, location: str, job: Job) -> Attempt:
        """Code can change a stack here, so each attempt must find it, and leave it, whole."""
        stack = self._stacks.get(location)
        if stack is None:
            return super().run(location, job)
        folder = Path(location).parents[1]
        before = self._ensure(stack, folder)
        attempt = super().run(location, job)
        with self.context.processes.holding(folder.with_suffix(".lock")):
            after = (
                marks.if_intact(self._python_folder(stack)),
                self._mark_or_discard(stack, folder),
            )
        if after != before:
            raise HarnessError(
                "the stack's files were changed during the attempt, by it or by one beside it; "
                "only a container lets code change them",
                attempt.output,
            )
        return attempt

    def _python_folder(self, stack: Stack) -> Path:
        name = digest([package.sha256 for package in stack.interpreter])
        return self.context.settings.home / "pythons" / name

    def _ensure(self, stack: Stack, folder: Path) -> tuple[str, str]:
        """The marks of the stack's Python and of its environment."""
        python = self._python_folder(stack)
        with self.context.processes.holding(python.with_suffix(".lock")):
            python_mark = marks.if_intact(python) or marks.create(
                python, lambda: self._install_python(stack, python)
            )
        with self.context.processes.holding(folder.with_suffix(".lock")):
            mark = self._mark_or_discard(stack, folder) or marks.create(
                folder, lambda: self._install_packages(stack, folder)
            )
        return python_mark, mark

    def _mark_or_discard(self, stack: Stack, folder: Path) -> str | None:
        mark = marks.if_intact(folder)
        if mark is None and marks.was_built(folder):
            # Its files are hard links into uv's cache, which would pass a change on to new stacks.
            if stack.packages:
                names = (package.name for package in stack.packages)
                self._step(uv.executable(), "cache", "clean", *names)
            shutil.rmtree(folder, ignore_errors=True)
        return mark

    def _install_python(self, stack: Stack, prefix: Path) -> None:
        download = size(sum(package.size for package in stack.interpreter))
        with self.context.progress.doing(f"Installing Python {stack.python} ({download})"):
            conda.install(self.context, stack.interpreter, prefix)

    def _install_packages(self, stack: Stack, folder: Path) -> None:
        download = sum(package.size for package in stack.packages)
        work = f"Installing {stack.label}" + (f" (up to {size(download)})" if download else "")
        interpreter, lock = folder / "bin" / "python", folder / "requirements.txt"
        with self.context.progress.doing(work):
            self._step(self._python_folder(stack) / "bin" / "python", "-I", "-m", "venv", folder)
            site = folder / "lib" / f"python{leading(stack.python, 2)}" / "site-packages"
            (site / "harness.pth").write_text(f"{FIND_HOOK}\n")
            if not stack.packages:
                return
            lock.write_text(uv.requirements_text(stack.packages))
            self._step(
                *(uv.executable(), "pip", "install", "--python", interpreter, "--no-deps"),
                *("--require-hashes", "--requirements", lock),
                *(["--compile-bytecode"] if uv.compiles_for(stack.python) else []),
            )
            self._step(interpreter, "-I", PROBE_DIR / "link_nvrtc.py")
            if not uv.compiles_for(stack.python):
                # Some packages ship files for other Pythons, which don't compile.
                self.context.processes.run([interpreter, "-Im", "compileall", "-q", folder / "lib"])

    def _step(self, *command: str | Path) -> None:
        env = self.context.settings.installer_environment()
        finished = self.context.processes.run(command, env=env)
        if finished.code:
            raise HarnessError(f"the install failed: {uv.explain(finished.log)}", finished.log)
