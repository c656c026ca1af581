"""Decides whether a build is supported on a GPU and a driver, for every command. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from harness.catalog import cuda, cudnn, drivers, gpus
from harness.catalog.builds import CONDA_FORGE
from harness.catalog.software import Software, known, readable, readings
from harness.core import versions
from harness.core.model.support import Machine, Support

Kind = Literal[
    "has_kernels",
    "no_kernels",  # and no PTX
    "only_ptx",
    "gpu_too_old",
    "libraries_too_old",  # for this GPU
    "libraries_too_new",
    "driver_fits",
    "driver_too_old",
    "minor_version",  # the driver runs this CUDA only through minor-version compatibility
    "driver_lacks_gpu",
    "not_known",
]
WITHOUT_KERNELS: tuple[Kind, ...] = ("no_kernels", "only_ptx", "gpu_too_old")
_WORST_FIRST = list(Support)
_TURING, _OLDEST_FOR_XLA = "7.5", "5.2"


@dataclass(frozen=True)
class Finding:
    support: Support
    part: Literal["gpu", "driver"]
    kind: Kind
    reason: str


@dataclass(frozen=True)
class Fit:
    findings: tuple[Finding, ...]  # the worst first; none where nothing is known of the machine

    @property
    def support(self) -> Support:
        return self.findings[0].support if self.findings else Support.UNKNOWN

    @property
    def obstacles(self) -> tuple[Finding, ...]:
        bad = (Support.UNSUPPORTED, Support.AT_RISK)
        return tuple(finding for finding in self.findings if finding.support in bad)

    @property
    def telling(self) -> tuple[Finding, ...]:
        """Return the findings that best explain how well the build is supported on the machine.

        Those are the findings of `unsupported` or `at risk`, or the worst ones if there are none.
        """
        return self.obstacles or tuple(f for f in self.findings if f.support is self.support)

    @property
    def reason(self) -> str:
        return "; ".join(finding.reason for finding in self.telling)


def machine(gpu: str | None = None, driver: str | None = None) -> Machine:
    """Build a `Machine` from a GPU's name and a driver's version, as people type them.

    Raise `BadInput` if either is unknown or ambiguous.
    """
    model = gpus.Model(None, "") if gpu is None else gpus.find(gpu)
    release = None if driver is None else drivers.find(driver)
    return Machine(model.name, model.capability or None, release)


@lru_cache(maxsize=4096)
def fit(software: Software, on: Machine, *, brief: bool = False) -> Fit:
    """Return how well a build is supported on a machine.

    If `software` may be one of several builds, only what holds for all of them is concluded. With
    `brief`, the reasons are shortened for a reader who knows which build and GPU they are about.
    """
    cases = [_Case(build, on, brief) for build in readings(software)]
    findings = []
    if on.capability:
        findings += _agreed(cases, [list(case.on_gpu()) for case in cases])
    if on.driver or on.driver_cuda:
        findings += _agreed(cases, [[case.on_driver()] for case in cases])
        findings += _driver_on_gpu(on)
    return Fit(tuple(sorted(findings, key=_rank)))


def oldest_supported(framework: str, on: Machine, channel: str | None = None) -> Software | None:
    return _first_supported(known(framework), on, channel)


def newest_supported(framework: str, on: Machine, channel: str | None = None) -> Software | None:
    # A table whose builds have no channel doesn't list every release.
    listed = (build for build in known(framework) if build.channel)
    builds = sorted(listed, key=lambda build: versions.parse(build.release or "0"), reverse=True)
    return _first_supported(builds, on, channel)


def _first_supported(
    among: Iterable[Software], on: Machine, channel: str | None
) -> Software | None:
    builds = (b for b in among if channel is None or b.channel in (None, channel))
    return next((build for build in builds if fit(build, on).support is Support.SUPPORTED), None)


def nearest_supported(software: Software, on: Machine) -> Software | None:
    """Return the catalog's nearest build that is supported on the machine, or None.

    A build of the same release is preferred, then the next later one, then the last earlier one.
    """
    builds = known(software.framework or "")
    from_conda = software.channel == CONDA_FORGE
    fitting = [
        build
        for build in builds
        if (build.channel == CONDA_FORGE) == from_conda
        and fit(build, on).support is Support.SUPPORTED
    ]
    ours = versions.parse(readable(software.release) or "0").release

    def release(build: Software) -> tuple[int, ...]:
        return versions.parse(build.release or "0").release

    # The catalog may name only a series.
    later = (build for build in fitting if release(build) >= ours[: len(release(build))])
    return next(later, None) or max(fitting, key=release, default=None)


def _rank(finding: Finding) -> int:
    return _WORST_FIRST.index(finding.support)


class _Case:
    """Checks one build against one machine."""

    def __init__(self, build: Software, on: Machine, brief: bool) -> None:
        self.build, self.on = build, on
        self.capability = on.capability or ""
        self.subject = "it" if brief else build.name
        self.gpu = gpus.target_name(self.capability) if brief else on.gpu_label

    def on_gpu(self) -> Iterator[Finding]:
        build, capability = self.build, self.capability
        # XLA compiles its kernels while the code runs, so the few that JAX ships say little.
        is_listed = build.sass is not None and build.framework != "jax"
        own = self._by_targets() if is_listed else self._by_toolkit()
        yield own
        if own.support is Support.SUPPORTED:
            yield from self._by_libraries()
        if build.cudnn and (why := cudnn.gpu_too_old(build.cudnn, build.cuda, capability)):
            yield Finding(Support.AT_RISK, "gpu", "libraries_too_new", why)
        elif build.cudnn and (why := cudnn.gpu_too_new(build.cudnn, build.cuda, capability)):
            yield Finding(Support.AT_RISK, "gpu", "libraries_too_old", why)
        elif build.cuda and capability == _TURING and versions.parse(build.cuda).major == 9:
            # Volta's kernels load on Turing, so no other check catches this case.
            why = f"CUDA {build.cuda} and its cuDNN predate Turing GPUs, which need CUDA 10.0"
            yield Finding(Support.AT_RISK, "gpu", "libraries_too_old", why)

    def _by_targets(self) -> Finding:
        build, capability = self.build, self.capability
        mark = " (unverified)" if build.is_unverified else ""
        if gpus.sass_runs_on(build.sass or (), capability):
            why = f"{self.subject} has kernels that run on {self.gpu}{mark}"
            return Finding(Support.SUPPORTED, "gpu", "has_kernels", why)
        lacks = f"{self.subject} has no kernels compiled for {self.gpu}{mark}"
        if build.cuda and cuda.predates(build.cuda, capability):
            lacks += f", which is newer than CUDA {build.cuda}"
        if gpus.ptx_runs_on(build.ptx or (), capability):
            return self._through_ptx(f"{lacks}, so the driver must compile its PTX")
        oldest = min(map(gpus.plain_target, build.sass or ()), key=versions.parse, default=None)
        if oldest and versions.parse(capability) < versions.parse(oldest):
            why = f"{lacks}: its oldest are for {gpus.target_name(oldest)}"
            return Finding(Support.UNSUPPORTED, "gpu", "gpu_too_old", why)
        if build.ptx is None:
            return self._through_ptx(f"{lacks}, so it runs only if it has PTX")
        why = f"{lacks}, and no PTX to make them from"
        return Finding(Support.UNSUPPORTED, "gpu", "no_kernels", why)

    def _by_libraries(self) -> Iterator[Finding]:
        """Yield a finding for each of the build's libraries that has no kernels for this GPU.

        Code that never calls such a library still runs, so the finding is only a risk.
        """
        for library in self.build.libraries:
            if gpus.sass_runs_on(library.sass, self.capability):
                continue
            lacks = f"its {library.name} has no kernels compiled for {self.gpu}"
            if gpus.ptx_runs_on(library.ptx, self.capability):
                why = f"{lacks}, so the driver must compile its PTX"
                yield Finding(Support.AT_RISK, "gpu", "only_ptx", why)
            else:
                yield Finding(Support.AT_RISK, "gpu", "no_kernels", f"{lacks}, and no PTX for it")

    def _by_toolkit(self) -> Finding:
        version, gpu = self.build.cuda, versions.parse(self.capability)
        toolkit = cuda.toolkit_of(version) if version else None
        unknown = f"the catalog doesn't say which GPUs {self.subject} was compiled for"
        if not (version and toolkit and toolkit.oldest_capability and toolkit.newest_capability):
            return Finding(Support.UNKNOWN, "gpu", "not_known", unknown)
        if gpu < versions.parse(toolkit.oldest_capability):
            oldest = gpus.target_name(toolkit.oldest_capability)
            why = f"CUDA {version} has dropped {self.gpu}: it starts at {oldest}"
            return Finding(Support.UNSUPPORTED, "gpu", "gpu_too_old", why)
        if cuda.predates(version, self.capability):
            why = f"{self.gpu} is newer than CUDA {version}, so at best the driver compiles PTX"
            return self._through_ptx(why)
        is_a_target = gpu <= versions.parse(toolkit.newest_capability)
        if self.build.framework == "jax" and is_a_target and gpu >= versions.parse(_OLDEST_FOR_XLA):
            why = f"{self.subject} compiles as it runs, and CUDA {version} can target {self.gpu}"
            return Finding(Support.SUPPORTED, "gpu", "has_kernels", why)
        why = f"CUDA {version} doesn't rule out {self.gpu}, but {unknown}"
        return Finding(Support.UNKNOWN, "gpu", "not_known", why)

    def _through_ptx(self, why: str) -> Finding:
        if self.on_driver().kind == "minor_version":
            why += f", but this driver can't compile the PTX of CUDA {self.build.cuda}"
            return Finding(Support.UNSUPPORTED, "gpu", "no_kernels", why)
        return Finding(Support.AT_RISK, "gpu", "only_ptx", why)

    def on_driver(self) -> Finding:
        version = self.build.cuda
        driver, said = map(readable, (self.on.driver, self.on.driver_cuda))
        if not version:
            why = f"it is not known which CUDA {self.subject} was built for"
            return Finding(Support.UNKNOWN, "driver", "not_known", why)
        # The CUDA version that a driver reports overrides what its release number implies, since a
        # compatibility package may be in use.
        newest = said or (driver and cuda.newest_for(driver))
        name = f"driver {driver}" if driver else "the driver"
        if said:
            is_too_old = not cuda.driver_runs(said, version)
        else:
            is_too_old = bool(driver and drivers.against_cuda(driver, version))
        if is_too_old:
            has = f"and {name} stops at CUDA {said}" if said else f"not {driver}"
            why = f"CUDA {version} needs {cuda.driver_needed(version)}, {has}"
            return Finding(Support.UNSUPPORTED, "driver", "driver_too_old", why)
        if newest and versions.parse(newest) >= versions.parse(version):
            why = f"{name} runs CUDA {version}"
            return Finding(Support.SUPPORTED, "driver", "driver_fits", why)
        if newest and cuda.driver_runs(newest, version):
            why = (
                f"{name} is made for CUDA {newest}, and runs {version} only through minor-version "
                "compatibility: code that is compiled at run time may fail"
            )
            return Finding(Support.AT_RISK, "driver", "minor_version", why)
        why = f"the catalog doesn't say whether {name} runs CUDA {version}"
        return Finding(Support.UNKNOWN, "driver", "not_known", why)


def _agreed(cases: list[_Case], answers: list[list[Finding]]) -> list[Finding]:
    worst = [min(answer, key=_rank) for answer in answers]
    best = max(worst, key=_rank)
    if best.support is not Support.SUPPORTED or all(f.support is best.support for f in worst):
        return answers[worst.index(best)]
    each = (f"{f.support} with CUDA {c.build.cuda}" for c, f in zip(cases, worst, strict=True))
    reason = f"it depends on the build of {cases[0].build.name}: {', '.join(dict.fromkeys(each))}"
    return [Finding(Support.UNKNOWN, best.part, "not_known", reason)]


def _driver_on_gpu(on: Machine) -> Iterator[Finding]:
    if not (on.driver and versions.is_version(on.driver)):
        return
    if why := drivers.against_capability(on.driver, on.capability):
        yield Finding(Support.UNSUPPORTED, "driver", "driver_lacks_gpu", why)
    elif why := drivers.against_model(on.driver, on.gpu or ""):
        yield Finding(Support.AT_RISK, "driver", "driver_lacks_gpu", why)
