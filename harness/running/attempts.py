"""Runs a cell's code on one device, attempt by attempt, and has each judged."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from harness.context import Context, Once
from harness.errors import HarnessError, Unavailable
from harness.files import digest
from harness.hosts import locks, placement
from harness.model import Attempt, Device, Gpu, Host, Job, Judgement, Verdict
from harness.running.planning import Planned
from harness.runtimes.base import Built, Runtime
from harness.runtimes.transport import probe_command
from harness.verdicts import identity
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


class Attempts:
    def __init__(self, context: Context, runtime: Runtime, jobs: int) -> None:
        self._context = context
        self._runtime = runtime
        self._jobs = jobs
        self._warmed: Once[str | None, None] = Once()

    def prepare(
        self, plan: Planned, device: Device, host: Host | None, gpus: tuple[Gpu, ...]
    ) -> Trial:
        built = self._runtime.build(plan.stack)
        found = built.description
        wrong = identity.unmet(plan.request, found)
        wrong += identity.differs_from_lock(plan.stack, found.packages)
        if wrong:
            raise HarnessError(f"the stack that was built has {'; '.join(dict.fromkeys(wrong))}")
        if device == "gpu" and found.torch and not found.cuda:
            raise Unavailable(f"torch {found.torch} is built without CUDA")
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
            self._runtime.sealed,
            references=references,
        )
        for _ in range(count):
            try:
                with self._placed(trial) as place:
                    job = place(_job(trial))
                    self._warm_up(trial, place)
                    attempt = self._runtime.run(trial.built.location, job)
            except HarnessError as error:
                yield (
                    Attempt(exit_code=None, output=error.log),
                    Judgement(Verdict.ERROR, str(error)),
                )
                return
            yield attempt, judge(attempt, replace(case, gpus=job.gpus))
            if attempt.unhealthy_before:
                return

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
        job = place(
            Job(probe_command("warm_up"), _WARM_UP_SECONDS, env={"CUDA_MODULE_LOADING": "EAGER"})
        )
        # Even where torch has no PTX of its own: the cuDNN and cuBLAS inside it may.
        names = [gpu.name for gpu in job.gpus if placement.lacks_sass(stack, gpu)]

        def compile_ptx() -> None:
            with self._context.progress.doing(
                f"torch {stack.torch} has no kernels for {names[0]}, so the driver compiles them "
                "now, outside `timeout`. The first time can take many minutes"
            ):
                attempt = self._runtime.run(trial.built.location, job)
            if attempt.unhealthy_before:
                raise HarnessError(f"the GPU was not healthy: {attempt.unhealthy_before}")
            if attempt.timed_out:
                raise HarnessError(
                    f"the driver was still compiling PTX after {_WARM_UP_SECONDS} s", attempt.output
                )

        if names:
            self._warmed.get(job.ptx_cache, compile_ptx)


def _job(trial: Trial) -> Job:
    cell = trial.plan.cell
    scenario = cell.scenario
    parameters = {f"HARNESS_PARAM_{name.upper()}": v for name, v in cell.group("params").items()}
    device = {"HARNESS_DEVICE": "cuda" if trial.device == "gpu" else "cpu"}
    return Job(
        command=scenario.command,
        timeout=scenario.timeout,
        files=scenario.files,
        env={**scenario.env, **cell.group("env"), **parameters, **device},
        watch_modules=tuple(identity.watched_modules(trial.plan.request, trial.built.description)),
        prefix=trial.built.description.prefix,
        network=scenario.network,
        memory=scenario.memory,
        shm_size=scenario.shm_size,
    )
