"""Isolated environments on this machine, for where there is no container engine."""

import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from harness.errors import HarnessError
from harness.files import digest, write_atomically
from harness.model import Stack
from harness.runtimes.local import LocalRuntime
from harness.runtimes.transport import PROBE_DIR
from harness.settings import this_machine
from harness.stacks import conda, uv
from harness.text import size

# Anything else could bring the host's own Python packages or cuDNN into the stack.
_PASSED_ON = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "TMPDIR", "TZ")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MARKER = "harness-built"


class VenvRuntime(LocalRuntime):
    name = "venv"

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
        home = self.context.settings.home
        python = home / "pythons" / digest([package.sha256 for package in stack.interpreter])
        self._ensure(python, lambda: self._install_python(stack, python))
        folder = home / "venvs" / stack.id
        identity = self._ensure(folder, lambda: self._install_packages(stack, python, folder))
        return str(folder / "bin" / "python"), identity

    def _ensure(self, folder: Path, create: Callable[[], None]) -> str:
        """A folder counts as built only while it is where, and as, it was when marked so."""

        def state() -> str:
            installed = sorted(path.name for path in folder.glob("lib/*/site-packages/*-info"))
            return digest(str(folder), installed, (folder / "bin" / "python").exists())

        marker = folder / _MARKER
        with self.context.processes.holding(folder.with_suffix(".lock")):
            if not (marker.is_file() and marker.read_text().startswith(state())):
                shutil.rmtree(folder, ignore_errors=True)
                try:
                    create()
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
                write_atomically(marker, f"{state()} {uuid.uuid4().hex}")
            return marker.read_text()

    def _install_python(self, stack: Stack, prefix: Path) -> None:
        download = size(sum(package.size for package in stack.interpreter))
        with self.context.progress.doing(f"Installing Python {stack.python} ({download})"):
            conda.install(self.context, stack.interpreter, prefix)

    def _install_packages(self, stack: Stack, python: Path, folder: Path) -> None:
        download = sum(package.size for package in stack.packages)
        work = f"Installing {stack.label}" + (f" (up to {size(download)})" if download else "")
        interpreter, lock = folder / "bin" / "python", folder / "requirements.txt"
        with self.context.progress.doing(work):
            self._step(python / "bin" / "python", "-I", "-m", "venv", folder)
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
