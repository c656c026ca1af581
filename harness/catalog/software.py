"""Describes a partly known build of a framework, and fills its gaps from the catalog."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, replace
from functools import cache

from harness.catalog import tables, torch
from harness.catalog.builds import CONDA_FORGE
from harness.catalog.cuda import toolkits
from harness.core import versions
from harness.core.model.axes import FRAMEWORKS
from harness.core.model.stack import Library, Stack


@dataclass(frozen=True)
class Software:
    """What is known about a framework's build. Unknown facts are None."""

    framework: str | None = None
    release: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    channel: str | None = None  # the catalog applies only to the channels that it lists
    sass: tuple[str, ...] | None = None  # if set, `sass` and `ptx` override the catalog's targets
    ptx: tuple[str, ...] | None = None
    is_unverified: bool = False  # the targets come from the catalog, which has not verified them
    is_read: bool = False  # the targets were read from the build's libraries
    libraries: tuple[Library, ...] = ()  # set if the libraries' own targets were read

    @classmethod
    def of(cls, stack: Stack) -> Software:
        return cls(
            *(stack.framework, stack.release, stack.cuda, stack.cudnn),
            # A stack with no channel is a custom build, whatever release it claims to be.
            channel=stack.channel or "own",
            sass=stack.sass,
            ptx=stack.ptx,
            is_read=bool(stack.kernels),
            libraries=stack.compiled_for.libraries if stack.compiled_for else (),
        )

    @property
    def name(self) -> str:
        if self.framework and self.release:
            return f"{self.framework} {self.release}"
        return " ".join(filter(None, [self.framework or "a build", self._for_cuda]))

    @property
    def label(self) -> str:
        has_release = self.framework and self.release
        return f"{self.name} {self._for_cuda}".strip() if has_release else self.name

    @property
    def _for_cuda(self) -> str:
        return f"for CUDA {self.cuda}" if self.cuda else ""


@cache
def known(framework: str) -> tuple[Software, ...]:
    """Return the catalog's builds of a framework, oldest release first.

    Within a release, the preferred build comes first.
    """
    if framework == "torch":
        builds = itertools.chain(*torch.builds().values(), torch.recipes())
        return tuple(
            Software(
                *(framework, build.release, build.cuda, build.cudnn, build.channel),
                *(build.sass, build.ptx, bool(build.provenance.mark("sass"))),
            )
            for build in sorted(builds, key=lambda build: versions.parse(build.release))
        )
    table = f"{framework}_builds"
    rows = tables.rows(table) if framework in FRAMEWORKS and tables.exists(table) else []
    return tuple(_of_row(framework, row) for row in rows)


@cache
def _by_series(framework: str) -> dict[str, list[Software]]:
    found: dict[str, list[Software]] = {}
    for build in known(framework):
        found.setdefault(versions.leading(build.release or "0", 2), []).append(build)
    return found


def _of_row(framework: str, row: dict[str, str]) -> Software:
    # Only a table with a row for each series says which build a release on the index is.
    channel = "pypi" if "series" in row else None
    release = row.get(framework) or row.get("series") or row.get("first")
    cuda = row.get("oldest_cuda") or row["cuda"]
    sass, ptx = (tables.known_list(row.get(kind, tables.UNKNOWN)) for kind in ("sass", "ptx"))
    is_unverified = "sass" in row and bool(tables.provenance(row).mark("sass"))
    return Software(framework, release, cuda, row["cudnn"], channel, sass, ptx, is_unverified)


def readings(software: Software) -> list[Software]:
    """Return one copy of `software` for each catalog build it may be, with its gaps filled in.

    If no build matches, the gaps stay, so the result is never empty.
    """
    given = _tidy(software)
    series = _by_series(given.framework or "").get(versions.leading(given.release or "0", 2), [])
    builds = [build for build in series if _may_be(given, build)]
    # If the channel is unknown, assume a wheel whenever a matching wheel exists.
    wheels = [build for build in builds if build.channel != CONDA_FORGE]
    filled = [
        replace(
            given,
            cuda=given.cuda if given.cuda and "." in given.cuda else build.cuda,
            cudnn=given.cudnn or (build.cudnn and versions.leading(build.cudnn, 3)),
            sass=build.sass if given.sass is None else given.sass,
            ptx=build.ptx if given.ptx is None else given.ptx,
            is_unverified=build.is_unverified
            and not given.is_read
            and given.sass in (None, build.sass),
        )
        for build in wheels or builds
    ]
    return list(dict.fromkeys(filled or _with_each_minor(given)))


def _with_each_minor(given: Software) -> list[Software]:
    """Return a copy of a build for each known minor version of its CUDA, such as `11.8`.

    Only a build whose CUDA is a major version, such as `11`, is copied. Any other is returned
    alone.
    """
    is_major = given.cuda and "." not in given.cuda
    minors = [each for each in toolkits() if is_major and versions.fits(given.cuda or "", each)]
    return [replace(given, cuda=minor) for minor in minors] or [given]


def readable(version: str | None) -> str | None:
    """Return the version if it can be parsed, or else None.

    Versions also come from pasted text and stored results, so they may be malformed.
    """
    return version if version and versions.is_version(version) else None


def _targets(given: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return given if all(re.fullmatch(r"[0-9]{1,3}\.[0-9][af]?", t) for t in given or ()) else None


def _tidy(software: Software) -> Software:
    release, cuda, cudnn = map(readable, (software.release, software.cuda, software.cudnn))
    variant = versions.parse(release).local if release else None
    cuda = cuda or (versions.cuda_of_variant(variant) if variant else None)
    return replace(
        software,
        release=release,
        cuda=cuda and versions.leading(cuda, 2),
        cudnn=cudnn and versions.leading(cudnn, 3),
        sass=_targets(software.sass),
        ptx=_targets(software.ptx),
        libraries=tuple(each for each in software.libraries if _targets(each.sass + each.ptx)),
    )


def _may_be(given: Software, build: Software) -> bool:
    if not (given.release and build.release and build.cuda and build.channel):
        return False
    release = versions.parse(given.release)
    is_own = release.is_prerelease or (
        release.local and not versions.cuda_of_variant(release.local)
    )
    if is_own or given.channel not in (None, build.channel):
        return False
    if given.framework == "tensorflow":
        # TensorFlow uses the same wheel with every CUDA of one major version.
        is_like = not given.cuda or versions.fits(versions.leading(build.cuda, 1), given.cuda)
        return is_like and versions.fits(build.release, release.public)
    has_cuda = not given.cuda or versions.fits(given.cuda, build.cuda)
    return has_cuda and versions.fits(release.base_version, build.release)
