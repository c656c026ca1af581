"""Lists how two stacks differ, and builds the command that turns one into the other. No I/O."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

from harness.core import versions
from harness.core.diff import differences
from harness.core.model.result import Change
from harness.core.model.stack import CondaPackage, Package, Stack, StackRequest
from harness.core.secrets import scrub
from harness.investigate.triage.packages import FOLLOW_TORCH
from harness.scenario import axes
from harness.stacks import layers, uv
from harness.stacks.request import named_in

_NEW_ENVIRONMENT = "fixed"


def between(old: Stack, new: Stack, named: Iterable[str] = ()) -> tuple[Change, ...]:
    """Return the differences between two stacks.

    The axes come first, then the packages in `named` in that order, then the other packages.
    """
    if old.custom.image or new.custom.image:
        return (Change("image", old.custom.image, new.custom.image or new.label),)
    first = differences(_axes(old), _axes(new))
    rank = {name: place for place, name in enumerate(dict.fromkeys(named))}
    rest = differences(_parts(old), _parts(new))
    rest.sort(key=lambda change: (rank.get(change.name, len(rank)), change.name))
    # Leave out a package whose change is already shown as an axis.
    shown = {change.name.lower() for change in first}
    return (*first, *(change for change in rest if _axis_of(change.name) not in shown))


def _axes(stack: Stack) -> dict[str, str | None]:
    """Return a stack's axis values by the axes' titles.

    Python is last, since it usually changes only because another axis does.
    """
    found = {axes.named(name).title: v for name, v in stack.axes.items() if name != "python"}
    return found | {"Python": _series(stack)}


def _parts(stack: Stack) -> dict[str, str]:
    conda = {p.name: p.version for p in stack.conda if p.name not in ("cuda-version", "python")}
    return conda | {package.name: package.version for package in stack.packages}


def _axis_of(package: str) -> str:
    if package.startswith(("nvidia-cudnn-cu", "libcudnn")):
        return "cudnn"
    return {"pytorch": "torch", "cudatoolkit": "cuda"}.get(package, package)


def is_cudnn(change: Change) -> bool:
    return _axis_of(change.name.lower()) == "cudnn"


def size(changes: Sequence[Change]) -> tuple[object, ...]:
    """Return a sort key that puts the smallest change first.

    Another Python or image sorts last, since it means installing everything again.
    """
    starts_over = any(change.name in ("Python", "image") for change in changes)
    main = changes[0] if changes else Change("", None, None)
    before, after = (v if v and versions.is_version(v) else "0" for v in (main.before, main.after))
    return (starts_over, len(changes), versions.distance(before, after))


def title(changes: Sequence[Change]) -> str:
    if not changes:
        return "another build of the same versions"
    main = changes[0]
    return f"{main.name} {main.after}" if main.after else f"no {main.name}"


def command(old: Stack, new: Stack, request: StackRequest) -> str:
    """Return the shell command that turns an installation of the stack `old` into `new`.

    `request` is what the stack `new` was resolved from.
    """
    if new.custom.image:
        return shlex.join(["docker", "pull", new.custom.image])
    same_python = bool(old.python) and _series(old) == _series(new)
    starts_over = not same_python or bool(old.custom.image) or _uses_conda(old) != _uses_conda(new)
    if starts_over:
        old = replace(old, conda=(), packages=())
    steps, pip = [], ["pip"]
    if _uses_conda(new):
        pins = [f"{p.name}={p.version}={p.build}" for p in _conda_to_install(old, new)]
        verb = ["create", "--name", _NEW_ENVIRONMENT] if starts_over else ["install"]
        python = [f"python={_series(new)}", "pip"] if starts_over else []
        if pins:
            steps.append(["conda", *verb, "--channel", "conda-forge", *python, *pins])
        if starts_over:
            steps.append(["conda", "activate", _NEW_ENVIRONMENT])
    elif starts_over:
        steps.append([f"python{_series(new)}", "-m", "venv", _NEW_ENVIRONMENT])
        pip = [f"{_NEW_ENVIRONMENT}/bin/pip"]
    steps += [[*pip, *arguments] for arguments in _pip_steps(old, new, request)]
    return scrub(" && ".join([*map(shlex.join, steps), *_exports(new)]))


def _exports(stack: Stack) -> list[str]:
    """Return the `export` commands that let a wheel find conda's CUDA.

    Without them, the framework may silently use the CPU.
    """
    names = layers.variables(stack, "") if _uses_conda(stack) else {}
    values = {
        "LD_LIBRARY_PATH": "$CONDA_PREFIX/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}",
        "XLA_FLAGS": "--xla_gpu_cuda_data_dir=$CONDA_PREFIX",
    }
    return [f'export {name}="{values[name]}"' for name in names]


def _series(stack: Stack) -> str:
    return versions.leading(stack.python, 2)


def _uses_conda(stack: Stack) -> bool:
    """Return whether the stack takes more than Python from conda."""
    return bool(layers.conda_groups(stack).keys() - {"python"})


def _conda_to_install(old: Stack, new: Stack) -> list[CondaPackage]:
    had = {package.sha256 for package in old.conda}
    groups = layers.conda_groups(new)
    main = [p for group, packages in groups.items() if group != "python" for p in packages]
    main += [package for package in new.conda if package.name == "numpy"]
    return [package for package in main if package.sha256 not in had]


def _pip_steps(old: Stack, new: Stack, request: StackRequest) -> list[list[str]]:
    changed = [package for package in new.packages if package not in old.packages]
    forced: list[Package] = []
    if new.framework == "torch" and any(package.name == "torch" for package in changed):
        # torch pins these itself, so pip takes another version only in a later step.
        asked = dict(request.packages)
        forced = [
            package
            for package in new.packages
            if package.name.startswith(FOLLOW_TORCH)
            and (package.name in asked or (request.cudnn and _axis_of(package.name) == "cudnn"))
        ]
        own = set(named_in(request)) - {package.name for package in forced}
        changed = [p for p in changed if p.name in own or not p.name.startswith(FOLLOW_TORCH)]
    steps = [["install", *map(uv.pin, packages)] for packages in (changed, forced) if packages]
    gone = sorted({p.name for p in old.packages} - {p.name for p in new.packages})
    return steps or ([["uninstall", *gone]] if gone else [])
