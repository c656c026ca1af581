"""Builds stacks as virtual environments on this machine, which needs no container engine."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from pathlib import Path

from harness.cache.home import conda_part, wheel_parts
from harness.cache.storage import installed_size
from harness.core.context import Context
from harness.core.errors import HarnessError
from harness.core.files import digest
from harness.core.model.attempt import Attempt, Job
from harness.core.model.stack import Indexes, Stack, Toolkit
from harness.core.processes import temporary
from harness.core.processes.shared_lock import SharedLock
from harness.core.settings import this_machine
from harness.core.text import size
from harness.core.versions import leading
from harness.hosts.selection import GpuRequest
from harness.probe.workspace import remove
from harness.runtimes import build_stamps, shared_files
from harness.runtimes.base import Installed
from harness.runtimes.local import LocalRuntime
from harness.runtimes.transport import FIND_HOOK, PROBE_DIR, describes
from harness.stacks import conda, gone, layers, uv
from harness.stacks.resolve import Resolver

# Anything else could bring the host's own Python packages or cuDNN into the stack.
_PASSED_ON = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "TMPDIR", "TZ")
_RECENT_SECONDS = 2
_BUILD_TRIES = 3  # Code that runs beside a build can write to a file that the two stacks share.
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class _StackChanged(HarnessError):
    pass


class VenvRuntime(LocalRuntime):
    name = "venv"
    # Shared by all instances, since the runtimes for all kinds of Slurm node use the same folders.
    _attempts = SharedLock[Path]()

    def __init__(self, context: Context, resolver: Resolver, gpus: GpuRequest) -> None:
        super().__init__(context, resolver, gpus)
        self._trust_checks_since = time.monotonic()  # Earlier checks of folders are not trusted.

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

    def stack_environment(self, installed: Installed) -> dict[str, str]:
        env = self.inherited()
        stack, folder = installed.stack, str(self._folder(installed.stack))
        variables = layers.variables(stack, folder) | layers.toolkit_variables(stack, folder)
        for name, value in variables.items():
            env[name] = os.pathsep.join(filter(None, [value, env.get(name)]))
        return env

    def stack_folders(self, installed: Installed) -> list[Path]:
        stack = installed.stack
        toolkit = [self._toolkit_folder(stack.toolkit.conda)] if stack.toolkit else []
        return [self._folder(stack), self._conda_folder(stack), *toolkit]

    def caches(self) -> list[Path]:
        return [self.context.settings.home]

    def has(self, stack: Stack) -> bool:
        return build_stamps.was_built(self._folder(stack))

    def parts(self, stack: Stack) -> dict[str, int]:
        tools = stack.toolkit.conda if stack.toolkit else ()
        folders = [self._conda_folder(stack), *([self._toolkit_folder(tools)] if tools else [])]
        return {
            **{conda_part(each): installed_size(each.size) for each in (*stack.conda, *tools)},
            **wheel_parts(stack),
            **{self.home.part_of(folder): 0 for folder in (*folders, self._folder(stack))},
        }

    def install(self, stack: Stack) -> Installed:
        if stack.platform != this_machine():
            raise HarnessError(
                f"the stack is for {stack.platform} and this machine is {this_machine()}; "
                f"pass --platform {this_machine()}"
            )
        location = str(self._folder(stack) / "bin" / "python")
        return Installed(stack, location, digest(self._ensure(stack)))

    def attempt(self, installed: Installed, job: Job) -> Attempt:
        """Run the job, and rerun it alone if a concurrent attempt may have written to its stack."""
        if job.workspace and job.workspace.makes_the_build:
            return super().attempt(installed, job)  # A rerun would only reuse the first build.
        folders = self._conda_folder(installed.stack), self._folder(installed.stack)
        with self._attempts.shared(self.context.processes, folders) as of_others:
            before = {folder: build_stamps.sweeps(folder) for folder in folders}
            try:
                attempt = super().attempt(installed, job)
                if all(
                    build_stamps.sweeps(each) == before[each]
                    for each in folders
                    if each in of_others
                ):
                    return attempt
            except _StackChanged:
                if not of_others:
                    raise
        with self._attempts.exclusive(self.context.processes):
            return super().attempt(installed, job)

    def run(self, installed: Installed, job: Job) -> Attempt:
        """Run the job in an intact stack, and raise if the stack's files changed meanwhile.

        Other programs can change a stack, and so can the job's code on a kernel without Landlock.
        """
        attempt, is_whole = self._run_and_check(installed, job)
        if not is_whole and describes(job):
            # A concurrent cell is the likelier cause, so retry in a rebuilt stack.
            attempt, is_whole = self._run_and_check(installed, job)
        if not is_whole:
            raise _StackChanged(
                "the stack's files were changed during the attempt, by it or by another program; "
                "only a container lets code change them",
                attempt.output,
            )
        return attempt

    def attach(self, installed: Installed, job: Job) -> int:
        before = self._ensure(installed.stack)
        code = super().attach(installed, job)
        if not self._is_unchanged(installed.stack, before):
            self.context.progress.say(
                "The stack's files were changed, so it was discarded. The next run builds it again."
            )
        return code

    def _run_and_check(self, installed: Installed, job: Job) -> tuple[Attempt, bool]:
        before = self._ensure(installed.stack)
        try:
            attempt = super().run(installed, job)
        except BaseException:
            self._trust_checks_since = time.monotonic()  # The stack was not checked after this job.
            raise
        return attempt, self._is_unchanged(installed.stack, before)

    def _is_unchanged(self, stack: Stack, before: tuple[str, str]) -> bool:
        """Return whether the stack still has the stamps `before`. Discard any changed folder."""
        ended, found = time.monotonic(), []
        for folder in (self._conda_folder(stack), self._folder(stack)):
            with self._holding(folder):
                found.append(_stamp_or_discard(folder, ended))
        if tuple(found) == before:
            return True
        self._trust_checks_since = time.monotonic()  # Other stacks may share the changed file.
        self.cache_manager.next_generation()
        return False

    def _folder(self, stack: Stack) -> Path:
        return self.context.settings.home / "venvs" / stack.id

    def _conda_folder(self, stack: Stack) -> Path:
        name = digest([package.sha256 for package in stack.conda])
        return self.context.settings.home / "pythons" / name

    def _toolkit_folder(self, packages: conda.Packages) -> Path:
        return self.context.settings.home / "toolkits" / digest([each.sha256 for each in packages])

    def _holding(self, folder: Path) -> AbstractContextManager[Path]:
        return self.context.processes.holding(folder.with_suffix(".lock"))

    def _ensure(self, stack: Stack) -> tuple[str, str]:
        """Build whatever the stack lacks, and return the stamps of its conda and venv folders."""
        prefix, folder = self._conda_folder(stack), self._folder(stack)
        # A recent check will do, since the check after the attempt finds any change in between.
        since = max(self._trust_checks_since, time.monotonic() - _RECENT_SECONDS)
        with self._holding(prefix):
            conda_stamp = _stamp_or_discard(prefix, since) or self._create(
                prefix,
                set(map(conda_part, stack.conda)),
                lambda: self._install_conda(stack, prefix),
            )
        if stack.toolkit:
            self._ensure_toolkit(stack, stack.toolkit)
        with self._holding(folder):
            stamp = _stamp_or_discard(folder, since) or self._create(
                folder, wheel_parts(stack), lambda: self._install_packages(stack, folder)
            )
        return conda_stamp, stamp

    def _ensure_toolkit(self, stack: Stack, toolkit: Toolkit) -> None:
        packages, folder = toolkit.conda, self._toolkit_folder(toolkit.conda)
        download = size(sum(package.size for package in packages))
        with self._holding(folder):
            if not _stamp_or_discard(folder):
                work = f"Installing nvcc {toolkit.cuda} (up to {download})"
                parts = set(map(conda_part, packages))
                with self.context.progress.doing(work), gone.explained(self.context, stack):
                    self._create(
                        folder, parts, lambda: conda.install(self.context, packages, folder)
                    )

    def _create(self, folder: Path, parts: Collection[str], install: Callable[[], None]) -> str:
        """Build the folder with `install`, and return its build stamp.

        Build it again if any of the cached downloads in `parts` changed during the build.
        """

        def fill() -> None:
            install()
            try:
                shared_files.unshare(folder)
            except OSError as error:
                raise HarnessError(f"the install failed: {error}") from error

        def seals() -> dict[Path, str | None]:
            with self._holding(self.context.settings.home / "seals" / "seals"):
                return shared_files.check_seals(self.home, parts)

        for _ in range(_BUILD_TRIES):
            before = {package: seal for package, seal in seals().items() if seal}
            stamp = build_stamps.create(folder, fill)
            after = seals()
            if all(after.values()) and before.items() <= after.items():
                return stamp
            remove(str(folder))
        raise HarnessError("the stack's downloads were changed while it was being built")

    def _install_conda(self, stack: Stack, prefix: Path) -> None:
        download = size(sum(package.size for package in stack.conda))
        parts = [layers.conda_title(stack, group) for group in layers.conda_groups(stack)]
        with (
            self.context.progress.doing(f"Installing {', '.join(parts)} (up to {download})"),
            gone.explained(self.context, stack),
        ):
            conda.install(self.context, stack.conda, prefix)

    def _install_packages(self, stack: Stack, folder: Path) -> None:
        download = sum(package.size for package in stack.packages)
        work = f"Installing {stack.label}" + (f" (up to {size(download)})" if download else "")
        interpreter, lock = folder / "bin" / "python", folder / "requirements.txt"
        with self.context.progress.doing(work), gone.explained(self.context, stack):
            python = self._conda_folder(stack) / "bin" / "python"
            shared = ["--system-site-packages"] if layers.sees_conda_packages(stack) else []
            self._step(python, "-I", "-m", "venv", "--without-pip", *shared, folder)
            self._install_pip(stack, interpreter)
            site = folder / "lib" / f"python{leading(stack.python, 2)}" / "site-packages"
            (site / "harness.pth").write_text(f"{FIND_HOOK}\n")
            if stack.packages:
                lock.write_text(uv.requirements_text(stack.packages))
                self._install_lock(stack, interpreter, lock)
            if links := layers.conda_links(stack):
                self._step(interpreter, "-I", PROBE_DIR / "link_conda.py", *links)
            if stack.toolkit:
                toolkit = self._toolkit_folder(stack.toolkit.conda)
                self._step(interpreter, "-I", PROBE_DIR / "link_toolkit.py", toolkit)

    def _install_pip(self, stack: Stack, interpreter: Path) -> None:
        """Install the wheels that ensurepip bundles. uv does it, since ensurepip is slow."""
        library = self._conda_folder(stack) / "lib" / f"python{leading(stack.python, 2)}"
        wheels = library / "ensurepip" / "_bundled"
        self._step(
            *(uv.executable(), "pip", "install", "--python", interpreter, "--no-cache"),
            *("--no-index", "--find-links", wheels),
            *(wheel.name.partition("-")[0] for wheel in wheels.glob("*.whl")),
        )

    def _install_lock(self, stack: Stack, interpreter: Path, lock: Path) -> None:
        """Install the locked packages, without compiling them to bytecode.

        Unlike an image, a venv keeps the bytecode that Python writes on import.
        """
        self._step(
            *(uv.executable(), "pip", "install", "--python", interpreter, "--no-deps"),
            *("--requirements", lock),
            indexes=stack.indexes,
        )
        self._step(interpreter, "-I", PROBE_DIR / "link_nvrtc.py")

    def _step(self, *command: str | Path, indexes: Indexes | None = None) -> None:
        env = self.context.with_indexes(indexes or Indexes()).settings.installer_environment()
        # A uv that is stopped leaves its temporary files.
        with temporary.folder("install") as folder:
            finished = self.context.processes.run(command, env=env | {"TMPDIR": str(folder)})
        if finished.code:
            raise HarnessError(f"the install failed: {uv.explain(finished.log)}", finished.log)


def _stamp_or_discard(folder: Path, since: float | None = None) -> str | None:
    stamp = build_stamps.if_intact(folder, since)
    if stamp is None and build_stamps.was_built(folder):
        remove(str(folder))
    return stamp
