"""Runs a cell's code on one device, attempt by attempt, and has each judged."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from harness.context import Context, Once
from harness.errors import HarnessError, Impossible, Unavailable
from harness.files import digest
from harness.hosts import locks, placement
from harness.model import (
    Attempt,
    Cell,
    Description,
    Device,
    Gpu,
    Host,
    Job,
    Judgement,
    Stack,
    Verdict,
    variable_of,
)
from harness.running.planning import Planned
from harness.runtimes.base import Built, Runtime
from harness.runtimes.found import as_found, shortfalls
from harness.runtimes.transport import probe_command
from harness.verdicts import failure, identity
from harness.verdicts.judge import Case, judge

_WARM_UP_SECONDS = 3600


@dataclass(frozen=True)
class Trial:
    """A built stack, and where its attempts are to run."""

    plan: Planned
    built: Built
    device: Device
    host: Host | None = None
    gpus: tuple[Gpu, ...] = ()  # those that fit the cell; none on the CPU

    @property
    def is_control(self) -> bool:
        """Whether code that is meant for a GPU runs on the CPU."""
        scenario = self.plan.cell.scenario
        return self.device != scenario.device or scenario.experiment == "cpu"


class Attempts:
    def __init__(self, context: Context, runtime: Runtime, jobs: int) -> None:
        self._context = context
        self._runtime = runtime
        self._jobs = jobs
        self._warmed: Once[str | None, None] = Once()

    def prepare(
        self, plan: Planned, device: Device, host: Host | None, gpus: tuple[Gpu, ...]
    ) -> Trial:
        built = self._runtime.build(plan.stack, plan.request.framework)
        found = built.description
        if plan.stack.custom.image:
            plan = replace(plan, stack=_looked_into(plan, found))
            if device == "gpu" and host:
                gpus = placement.place(host, plan.cell.axes, found.cuda)
        wrong = identity.unmet(plan.request, found)
        wrong += identity.differs_from_lock(plan.stack, found.packages)
        if wrong:
            raise HarnessError(f"the stack that was built has {'; '.join(dict.fromkeys(wrong))}")
        if device == "gpu" and found.framework and not found.cuda:
            name = f"{found.framework} {found.release}"
            if plan.stack.cuda:
                raise HarnessError(f"{name} can't find the CUDA {plan.stack.cuda} of its stack")
            lacks = "is built without CUDA" if found.framework == "torch" else "has no CUDA here"
            raise Unavailable(f"{name} {lacks}")
        if found.sass:
            plan = replace(plan, stack=replace(plan.stack, sass=found.sass))
        return Trial(plan, built, device, host, gpus if device == "gpu" else ())

    def run(
        self, trial: Trial, count: int, references: Mapping[int, str]
    ) -> Iterator[tuple[Attempt, Judgement]]:
        """Stops early only where further attempts could not run either."""
        plan = trial.plan
        case = Case(
            plan.cell.scenario,
            plan.request,
            plan.stack,
            trial.built.description,
            trial.device,
            self._runtime.sealed and identity.is_sealed(plan.request),
            references=references,
        )
        for _ in range(count):
            try:
                with self._placed(trial) as place:
                    job = place(_probed_job(trial))
                    self._warm_up(trial, place)
                    attempt = self._runtime.run(trial.built.installed, job)
                if trial.is_control and failure.failed(attempt) and not attempt.timed_out:
                    attempt = self._redirected(trial, job, attempt)
            except HarnessError as error:
                yield (
                    Attempt(exit_code=None, output=error.log),
                    Judgement(Verdict.ERROR, str(error)),
                )
                return
            yield attempt, judge(attempt, replace(case, gpus=job.gpus))
            if attempt.unhealthy_before:
                return

    def _redirected(self, trial: Trial, job: Job, first: Attempt) -> Attempt:
        """Only after a plain run has failed, so that code which needs no help gets none."""
        if not job.framework:
            return first
        again = self._runtime.run(trial.built.installed, replace(job, adjustment="to_cpu"))
        before = failure.describe(first)
        if failure.failed(again) and failure.gist(failure.describe(again)) == failure.gist(before):
            return first
        if again.adjusted:
            return again
        # Some names are replaced outright, and their use can't be seen.
        is_unseen = job.framework == "torch" and failure.names_a_gpu(before)
        return replace(again, adjusted=("CUDA tensor types",)) if is_unseen else first

    def attach(self, trial: Trial, command: tuple[str, ...]) -> int:
        with self._placed(trial) as place:
            job = place(replace(code_job(trial.plan.cell, trial.device), command=command))
            return self._runtime.attach(trial.built.installed, job)

    @contextlib.contextmanager
    def _placed(self, trial: Trial) -> Iterator[Callable[[Job], Job]]:
        """Holds the GPUs of one attempt, and gives what puts a job on them."""
        host = trial.host
        if not trial.gpus or host is None:
            yield lambda job: job
            return
        choices = [(gpu,) for gpu in trial.gpus] if self._jobs > 1 else [trial.gpus]
        with locks.reserved(self._context, choices) as gpus:
            cache = digest(trial.plan.stack.id, sorted({gpu.name for gpu in gpus}), host.driver)
            yield lambda job: replace(
                job, gpus=gpus, sees_gpus=True, shared_out=gpus != host.gpus, ptx_cache=cache
            )

    def _warm_up(self, trial: Trial, place: Callable[[Job], Job]) -> None:
        stack = trial.plan.stack
        # Lazy loading would leave most kernels to be compiled during the attempts.
        command = probe_command("warm_up", stack.framework or "torch")
        job = place(Job(command, _WARM_UP_SECONDS, env={"CUDA_MODULE_LOADING": "EAGER"}))
        names = [gpu.name for gpu in job.gpus if placement.needs_warm_up(stack, gpu)]

        def compile_ptx() -> None:
            with self._context.progress.doing(
                f"{stack.framework} {stack.release} has no kernels for {names[0]}, so the driver "
                "compiles them now, outside `timeout`. The first time can take many minutes"
            ):
                attempt = self._runtime.run(trial.built.installed, job)
            if attempt.unhealthy_before:
                raise HarnessError(f"the GPU was not healthy: {attempt.unhealthy_before}")
            if attempt.timed_out:
                raise HarnessError(
                    f"the driver was still compiling PTX after {_WARM_UP_SECONDS} s", attempt.output
                )

        if names:
            self._warmed.get(job.ptx_cache, compile_ptx)


def _looked_into(plan: Planned, found: Description) -> Stack:
    """A ready image is used as it is, so it must already have what the cell asks for."""
    if lacking := shortfalls(plan.request, found):
        raise Impossible(
            f"{plan.stack.label} has {'; '.join(lacking)}, and is used as it is. Nearest: the same "
            "image without that axis or requirement, or with a `setup` that installs it"
        )
    return as_found(plan.stack, found)


def code_job(cell: Cell, device: Device) -> Job:
    """What the code itself gets, with or without the probe."""
    scenario = cell.scenario
    given = {name: value for axis, value in cell.axes.items() if (name := variable_of(axis))}
    where = {"HARNESS_DEVICE": "cuda" if device == "gpu" else "cpu"}
    return Job(
        command=scenario.command,
        timeout=scenario.timeout,
        files=scenario.files,
        env={**scenario.env, **given, **where},
        network=scenario.network,
        memory=scenario.memory,
        shm_size=scenario.shm_size,
    )


def _probed_job(trial: Trial) -> Job:
    scenario = trial.plan.cell.scenario
    return replace(
        code_job(trial.plan.cell, trial.device),
        watch_modules=tuple(identity.watched_modules(trial.plan.request, trial.built.description)),
        framework=trial.built.description.framework,
        adjustment="without_cudnn" if scenario.experiment == "without_cudnn" else None,
        watch_memory=scenario.experiment == "memory",
        prefix=trial.built.description.prefix,
    )
