"""What `venv` and `current` share: jobs are processes of this machine."""

import sys
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

from harness.model import Attempt, Host, Job, Scenario
from harness.runtimes import transport
from harness.runtimes.base import Runtime, ptx_cache_variables, survey_with


class LocalRuntime(Runtime):
    @abstractmethod
    def inherited(self) -> dict[str, str]:
        """The variables of ours that a job starts with."""

    def cannot_enforce(self, scenario: Scenario) -> list[str]:
        asked = {
            "`network: false`": not scenario.network,
            "`memory`": scenario.memory,
            "`shm_size`": scenario.shm_size,
        }
        return [key for key, applies in asked.items() if applies]

    def survey(self) -> Host:
        return self._host

    @cached_property
    def _host(self) -> Host:
        host = survey_with(lambda job: self.run(sys.executable, job))
        chosen = self.gpus.choose(host.gpus)
        if host.gpus and not chosen:
            return Host(
                problem=f"this machine doesn't have what `--gpus {self.gpus.text}` names",
                advice="`nvidia-smi -L` lists its GPUs.",
            )
        return replace(host, gpus=chosen)

    def run(self, location: str, job: Job) -> Attempt:
        env = self.inherited()
        if not job.sees_gpus:
            env["CUDA_VISIBLE_DEVICES"] = ""
        elif job.gpus and (job.shared_out or not self.gpus.is_all):
            env["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in job.gpus)
        if job.ptx_cache:
            env |= ptx_cache_variables(str(self.context.settings.home / "ptx" / job.ptx_cache))
        finished = transport.send(self.context.processes, [location], job, env)
        return transport.receive(finished, "the stack's Python")
