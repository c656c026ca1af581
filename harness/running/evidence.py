"""What a result keeps of its attempts: `observed`, and the log."""

import shlex
from typing import Any

from harness.model import Attempt, Judgement
from harness.probe.loaded import drivers
from harness.running.attempts import Trial
from harness.text import axes_text


def observed(trial: Trial, attempt: Attempt) -> dict[str, Any] | None:
    """None where the code never started."""
    if attempt.exit_code is None and not (attempt.signal or attempt.timed_out):
        return None
    found = trial.built.description
    libcuda = drivers(attempt.libraries)
    # A process that died can't say whether it had used a GPU.
    unknown = trial.gpus and not attempt.all_reported
    return {
        "python": attempt.python or found.python,
        "torch": found.torch and found.torch.partition("+")[0],
        "cuda": found.cuda,
        "cudnn": found.cudnn,
        "driver": trial.host and trial.host.driver,
        "gpu": ", ".join(dict.fromkeys(gpu.name for gpu in attempt.gpus_used)) or None,
        "device": "gpu" if attempt.gpus_used else None if unknown else "cpu",
        "packages": {name: attempt.packages.get(name, v) for name, v in found.packages.items()},
        "libraries": list(attempt.libraries),
        "libcuda": libcuda[0] if libcuda else None,
        **attempt.settings,
    }


def log_heading(trial: Trial) -> str:
    cell = trial.plan.cell
    return (
        f"scenario: {cell.scenario.name}\n"
        f"cell:     {axes_text(cell.axes)}\n"
        f"stack:    {trial.plan.stack.label} ({trial.plan.stack.id})\n"
        f"device:   {trial.device}\n"
        f"command:  {shlex.join(cell.scenario.command)}\n"
    )


def log_entry(number: int, attempt: Attempt, judgement: Judgement) -> str:
    parts = [f"\n=== attempt {number}: {judgement.verdict} after {attempt.seconds:.1f} s"]
    parts += [judgement.reason, "--- output\n" + attempt.output.rstrip("\n")]
    if attempt.stacks:
        parts.append("--- stacks\n" + attempt.stacks.rstrip("\n"))
    if attempt.libraries:
        parts.append("\n".join(["--- NVIDIA libraries mapped", *attempt.libraries]))
    return "\n".join(filter(None, parts)) + "\n"
