"""Stacks as images, and each job in a container of its own."""

import contextlib
import os
import re
import sys
import uuid
from collections.abc import Iterator

from harness.context import Context
from harness.errors import HarnessError
from harness.hosts.selection import GpuRequest
from harness.model import Attempt, Host, Job, Stack, StackRequest
from harness.runtimes import recipe, transport
from harness.runtimes.base import DRIVER_ADVICE, Runtime, ptx_cache_variables, survey_with
from harness.runtimes.engines import Engine
from harness.runtimes.images import Images
from harness.settings import machine_of
from harness.stacks.resolve import Resolver

LABEL = "cuda-harness"
_DEFAULT_SHM_BYTES = 2 << 30  # The engines' 64 MiB is too little for data loaders.
_START_SECONDS = 120


class ContainerRuntime(Runtime):
    def __init__(
        self, context: Context, resolver: Resolver, gpus: GpuRequest, engine: Engine
    ) -> None:
        super().__init__(context, resolver, gpus)
        self.name = engine.name
        self._engine = engine
        self._images = Images(context, engine)

    def recipe(self) -> str:
        return f"{self.name} {self._images.base()[1]}"

    def install(self, stack: Stack) -> tuple[str, str | None]:
        machine = machine_of(self._engine.machine)
        if stack.platform != machine:
            raise HarnessError(
                f"the stack is for {stack.platform} and the engine's machine is {machine}; "
                f"pass --platform {machine}"
            )
        return self._images.build(stack)

    def survey(self) -> Host:
        """Only a container can prove that containers get a GPU."""
        try:
            refusal = self._gpu_refusal()
            if refusal is None:
                python = self.stack_for(StackRequest(self.context.settings.platform))
                image = self.install(python)[0]
                host = survey_with(lambda job: self.run(image, job))
                if host.gpus:
                    return host
                refusal = f"{self.name} took the request, but in the container {host.problem}"
        except HarnessError:
            if self._machine_has_gpu():
                raise
            return Host(problem="this machine's driver shows no GPU", advice=DRIVER_ADVICE)
        advice = self._engine.toolkit_advice if self._machine_has_gpu() else DRIVER_ADVICE
        return Host(problem=refusal, advice=advice)

    def _gpu_refusal(self) -> str | None:
        flags = self._engine.gpu_flags(self.gpus)
        image = self._images.base()[0]
        with self._container() as run:
            finished = self.context.processes.run(
                [*run, "--network=none", *flags, "--entrypoint=true", image], timeout=_START_SECONDS
            )
        if finished.code == 0:
            return None
        cause = re.sub(r"^(docker: )?Error( response from daemon)?: ", "", finished.complaint)
        return f"{self.name} refused `{' '.join(flags)}`: {cause.rstrip('.')}"

    def _machine_has_gpu(self) -> bool:
        def run_here(job: Job) -> Attempt:
            finished = transport.send(self.context.processes, [sys.executable], job)
            return transport.receive(finished, "this machine's Python")

        return bool(survey_with(run_here).gpus)

    def run(self, location: str, job: Job) -> Attempt:
        with self._container() as run:
            command = [*run, *self._flags(job), f"--entrypoint={recipe.PYTHON}", location]
            env = {**os.environ, **self.context.settings.network.proxies}
            finished = transport.send(self.context.processes, command, job, env)
            return transport.receive(finished, self.name)

    @contextlib.contextmanager
    def _container(self) -> Iterator[list[str]]:
        """The start of a `run` command. The container is removed however the block ends."""
        name = f"harness-{uuid.uuid4().hex[:16]}"
        try:
            yield [
                self.name,
                "run",
                "--rm",
                f"--name={name}",
                f"--label={LABEL}",
                "--log-driver=none",
            ]
        except BaseException:
            self._engine.remove(name)
            raise

    def _flags(self, job: Job) -> list[str]:
        # In a rootless engine, root is the calling user.
        user = "0:0" if self._engine.rootless else f"{os.getuid()}:{os.getgid()}"
        flags = ["--interactive", "--init", f"--user={user}", "--security-opt=no-new-privileges"]
        flags.append(f"--shm-size={job.shm_size or _DEFAULT_SHM_BYTES}")
        if not job.network:
            flags.append("--network=none")
        else:
            flags += [f"--env={name}" for name in self.context.settings.network.proxies]
            flags += [] if self._engine.has_default_network() else ["--network=host"]
        if job.memory:
            flags += [f"--memory={job.memory}", f"--memory-swap={job.memory}"]
        if job.sees_gpus:
            flags += self._engine.gpu_flags(self.gpus, job.gpus if job.shared_out else ())
        if job.ptx_cache:
            variables = ptx_cache_variables(f"{recipe.PTX_CACHE}/{job.ptx_cache}")
            flags.append(f"--volume={LABEL}-ptx-{os.getuid()}:{recipe.PTX_CACHE}")
            flags += [f"--env={name}={value}" for name, value in variables.items()]
        return flags
