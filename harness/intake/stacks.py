"""Chooses an imported scenario's stacks: the reporter's, and the most informative neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from harness.catalog import software, support, torch
from harness.catalog.builds import OLDEST_PYTHON
from harness.catalog.software import Software
from harness.core import versions
from harness.intake import builds, rules
from harness.intake.reading import BugReport

_MOST = 4  # each stack is a download of gigabytes
# The catalog has no earlier torch, and conda-forge no CUDA for an earlier TensorFlow.
_OLDEST = {"torch": "1.0", "tensorflow": "1.13", "jax": "0.4.25"}


@dataclass
class Choice:
    """A stack to try, why it was chosen, and what had to be guessed about it."""

    axes: dict[str, str]
    why: str
    guessed: list[str] = field(default_factory=list)


def choose(report: BugReport, framework: str) -> list[Choice]:
    """Return the stacks to try, with the reporter's first."""
    chosen = [_reported_stack(report, framework)]
    for each in _neighbours(report, framework, chosen[0]):
        if not any(_is_same(framework, each, other) for other in chosen):
            chosen.append(each)
    return [*chosen[:-1][: _MOST - 1], chosen[-1]]


def _is_same(framework: str, one: Choice, other: Choice) -> bool:
    ours, theirs = one.axes[framework], other.axes[framework]
    if not (versions.is_version(ours) and versions.is_version(theirs)):
        return ours == theirs
    is_of_one_release = versions.fits(ours, theirs) or versions.fits(theirs, ours)
    return is_of_one_release and one.axes.get("cuda") in (None, other.axes.get("cuda"))


def _reported_stack(report: BugReport, framework: str) -> Choice:
    given = replace(report.software, framework=framework)
    python = report.value("python")
    choice = _torch_stack(given, python) if framework == "torch" else _other_stack(given, framework)
    if python and _supports_python(python, given, choice.axes[framework]):
        choice.axes["python"] = python
    elif python:
        choice.guessed.append(f"the Python: the report's {python} may not suit this release")
    if choice.guessed:
        choice.why = "the nearest to the reporter's"
    return choice


def _supports_python(python: str, given: Software, release: str) -> bool:
    """Return whether a release of the reporter's framework should install on a Python version.

    The catalog lists Python versions only for torch. Any other release is assumed to install if the
    reporter's build, `given`, names a release.
    """
    if versions.parse(python) < versions.parse(OLDEST_PYTHON):
        return False
    if given.framework == "torch" and release in torch.builds():
        return builds.has_python(Software("torch", release), python)
    return given.release is not None


def _torch_stack(given: Software, python: str | None) -> Choice:
    known = builds.wheels("torch")
    choice = Choice({}, "the reporter's")
    release = given.release and versions.parse(given.release).base_version
    if release and versions.parse(release) > versions.parse(known[-1].release or "0"):
        choice.axes["torch"] = release
        return choice
    with_cuda = [b for b in known if given.cuda and versions.fits(given.cuda, b.cuda or "")]
    if release:
        of_release = [b for b in known if versions.fits(release, b.release or "")]
        candidates = [b for b in of_release if b in with_cuda] or of_release or list(known)
    else:
        near = with_cuda or list(known)
        candidates = [b for b in near if builds.has_python(b, python)] or near
    build = builds.nearest(replace(given, release=release), candidates) or known[-1]
    ours, cuda = build.release or "", build.cuda or ""
    choice.axes = {"torch": ours, "cuda": cuda}
    if not given.release:
        choice.guessed.append(f"torch {ours}: the report names no release")
    elif not versions.fits(given.release, ours):
        choice.guessed.append(f"torch {ours}: the catalog has no wheel of {given.release}")
    elif given.channel == "own":
        choice.guessed.append("the wheel: the reporter's torch is a build of their own")
    elif versions.is_series(given.release):
        choice.guessed.append(f"torch {ours}: the report says only {given.release}")
    if not given.cuda:
        choice.guessed.append(f"CUDA {cuda}: the report doesn't give torch's own")
    elif not versions.fits(given.cuda, cuda):
        choice.guessed.append(f"CUDA {cuda}: this torch has no wheel for {given.cuda}")
    _add_cudnn(choice, build, given.cudnn)
    return choice


def _add_cudnn(choice: Choice, build: Software, cudnn: str | None) -> None:
    wheel = next(b for b in torch.builds()[build.release or ""] if b.cuda == build.cuda)
    if not cudnn or not wheel.cudnn or torch.own_cudnn_fits(wheel, cudnn):
        return
    if any(versions.fits(cudnn, each) for each in torch.cudnn_choices(wheel)):
        choice.axes["cudnn"] = cudnn
    else:
        own = versions.leading(wheel.cudnn, 3)
        choice.guessed.append(f"cuDNN {own}: this wheel can't be given the report's {cudnn}")


def _other_stack(given: Software, framework: str) -> Choice:
    choice = Choice({}, "the reporter's")
    if given.release:
        release = versions.parse(given.release).base_version
        if release != given.release:
            choice.guessed.append(f"{framework} {release}: the report's is {given.release}")
    else:
        build = builds.nearest(given, _installable(framework)) if given.cuda else None
        release = (build and build.release) or versions.LATEST
        choice.guessed.append(f"{framework} {release}: the report names no release")
    choice.axes[framework] = release
    tested = software.readings(Software(framework, release))[0]
    stated = ((given.cuda, tested.cuda), (given.cudnn, tested.cudnn))
    if framework == "nnabla" and any(b.cuda == given.cuda for b in software.known(framework)):
        choice.axes["cuda"] = given.cuda or ""
    elif any(ours and not (theirs and versions.fits(theirs, ours)) for ours, theirs in stated):
        choice.guessed.append("CUDA and cuDNN: the release's own, which may not be the report's")
    return choice


def _neighbours(report: BugReport, framework: str, own: Choice) -> Iterator[Choice]:
    """Yield the stacks to compare with the reporter's, ending with the latest release."""
    for good in report.good(framework)[:2]:
        if _is_installable(framework, good):
            yield Choice({framework: versions.parse(good).base_version}, "said to work")
    release = own.axes[framework]
    for build in builds.wheels(framework) if report.is_cuda_unconfirmed else ():
        if (build.release, build.channel) == (release, "pypi"):
            axes = {framework: release, "cuda": build.cuda or ""}
            yield Choice(axes, "PyPI's wheel, in case that CUDA is the system's")
    fitting = _supported_build(report, framework, own)
    if fitting:
        axes = {framework: fitting.release or ""}
        axes |= {"cuda": fitting.cuda or ""} if framework == "torch" else {}
        yield Choice(axes, "the nearest that fits the reporter's machine")
    else:
        yield from _on_each_side(framework, release)
    yield Choice({framework: versions.LATEST}, "in case it has been fixed")


def _supported_build(report: BugReport, framework: str, own: Choice) -> Software | None:
    """Return a build that the reporter's GPU and driver support, if their own build is not one."""
    machine = report.machines[0]
    ours = Software(framework, own.axes[framework], own.axes.get("cuda"))
    is_unfit = any(each.kind != "minor_version" for each in support.fit(ours, machine).obstacles)
    if not is_unfit and rules.conclude(report).cause not in ("gpu_unsupported", "driver_too_old"):
        return None
    among = _installable(framework)
    on_pypi = [build for build in among if build.channel != "pytorch"]
    # A second index is one more thing to reach, so only a scenario that needs it anyway uses it.
    is_on_pypi = any((b.release, b.cuda) == (ours.release, ours.cuda) for b in on_pypi)
    found = builds.nearest_that_fits(report, machine, on_pypi) if is_on_pypi else None
    return found or builds.nearest_that_fits(report, machine, among)


def _on_each_side(framework: str, release: str) -> Iterator[Choice]:
    """Yield the nearest release before this one, and the nearest after it."""
    known = [build for build in _installable(framework) if build.channel != "pytorch"]
    if release == versions.LATEST:
        yield from (Choice({framework: b.release or ""}, "an old release") for b in known[:1])
        return
    # JAX has few series, and its rows mark where its CUDA or cuDNN changed.
    parts = 3 if framework == "jax" else 2
    ours = versions.parse(release).release[:parts]
    places = [(versions.parse(b.release or "").release[:parts], b.release or "") for b in known]
    if earlier := [each for place, each in places if place < ours]:
        yield Choice({framework: earlier[-1]}, "an earlier release")
    if later := min((place for place, _ in places if place > ours), default=None):
        yield Choice({framework: [e for place, e in places if place == later][-1]}, "a later one")


def _installable(framework: str) -> list[Software]:
    known = builds.wheels(framework)
    return [b for b in known if b.release and _is_installable(framework, b.release)]


def _is_installable(framework: str, release: str) -> bool:
    return versions.parse(release) >= versions.parse(_OLDEST.get(framework, "0"))
