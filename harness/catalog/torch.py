"""Lists torch's wheels and conda-forge's recipes, and finds those that meet a request.

The recipes bound what conda-forge can hold, so they can rule out a request offline. Only the
channel itself can confirm that a stack exists.
"""

from collections.abc import Iterable
from functools import cache
from typing import cast

from harness.catalog import cudnn, tables
from harness.catalog.builds import CONDA_FORGE, OLDEST_PYTHON, Build, CudnnLink
from harness.core import versions
from harness.core.errors import Impossible
from harness.core.model.stack import StackRequest

CHANNELS = ("pypi", "pytorch")
COMPANIONS = ("torchvision", "torchaudio")
PLATFORM = "x86_64"  # the only platform that the table describes
# If a row's `unverified` has this word, PyTorch's index may have builds of that release which the
# table lacks.
PARTLY_LISTED = "channel"


@cache
def builds() -> dict[str, tuple[Build, ...]]:
    """Return the catalog's builds of each torch release, the preferred build first."""
    found: dict[str, list[Build]] = {}
    for row in tables.rows("torch_builds"):
        found.setdefault(row["torch"], []).append(_build_of(row))
    return {release: _by_preference(rows) for release, rows in found.items()}


@cache
def recipes() -> list[Build]:
    """Return the builds that conda-forge has had recipes for, oldest first."""
    implied = {"channel": CONDA_FORGE, "cudnn_link": "conda"}
    return [_build_of(implied | row) for row in tables.rows("torch_conda_forge")]


def _build_of(row: dict[str, str]) -> Build:
    return Build(
        framework="torch",
        release=row["torch"],
        channel=row["channel"],
        cuda=row["cuda"],
        package="torch",
        version=row.get("version", row["torch"]),
        pythons=tuple(versions.in_range(f">={OLDEST_PYTHON}", row["pythons"].split())),
        cudnn=tables.known(row["cudnn"]),
        cudnn_link=cast(CudnnLink, row["cudnn_link"]),
        sass=tables.known_list(row["sass"]),
        ptx=tables.known_list(row["ptx"]),
        provenance=tables.provenance(row),
    )


@cache
def companions() -> dict[str, dict[str, str]]:
    """Return the torchvision and torchaudio versions that were built for each torch release."""
    return {
        row["torch"]: {name: row[name] for name in COMPANIONS if tables.known(row[name])}
        for row in tables.rows("torch_companions")
    }


def _by_preference(rows: list[Build]) -> tuple[Build, ...]:
    """Sort builds by channel, and within a channel the default CUDA first and then the newest."""
    default = next((build.cuda for build in rows if build.channel == "pypi"), None)
    newest_first = sorted(rows, key=lambda build: versions.parse(build.cuda or "0"), reverse=True)
    return tuple(sorted(newest_first, key=lambda b: (CHANNELS.index(b.channel), b.cuda != default)))


def own_cudnn_fits(build: Build, wanted: str) -> bool:
    if build.cudnn is None:
        return False
    # The version of a statically linked cuDNN is known to three parts only.
    return versions.fits(versions.leading(wanted, build.cudnn.count(".") + 1), build.cudnn)


def cudnn_choices(build: Build) -> list[str]:
    """Return the build's own cuDNN version, followed by the known wheels that can replace it."""
    if build.cudnn is None or build.cuda is None:
        return []
    wheels = cudnn.wheels().get(cudnn.package_for(build.cuda), ())
    swaps = [v for v in wheels if build.cudnn_link == "wheel" and cudnn.can_replace(build.cudnn, v)]
    return [build.cudnn, *swaps]


def _cudnn_may_fit(build: Build, wanted: str) -> bool:
    if build.cudnn is None or own_cudnn_fits(build, wanted):
        return True
    if build.cudnn_link == "wheel" and cudnn.is_newer_than_catalog(wanted):
        return cudnn.can_replace(build.cudnn, wanted)
    return any(versions.fits(wanted, choice) for choice in cudnn_choices(build))


def _unmet(build: Build, request: StackRequest) -> list[str]:
    python = request.python and versions.leading(request.python, 2)
    checks = {
        "channel": not request.channel or request.channel == build.channel,
        "CUDA": not request.cuda or versions.fits(request.cuda, build.cuda or "0"),
        "Python": not python or any(versions.fits(python, each) for each in build.pythons or ()),
        "cuDNN": not request.cudnn or _cudnn_may_fit(build, request.cudnn),
    }
    return [axis for axis, holds in checks.items() if not holds]


def decides(release: str, request: StackRequest) -> bool:
    """Return whether the catalog has a build that meets the request, or knows that none exists."""
    known = builds().get(release, ())
    if any(PARTLY_LISTED in build.provenance.unverified for build in known):
        return request.channel == "pypi" or any(not _unmet(build, request) for build in known)
    return bool(known)


def matching(release: str, request: StackRequest) -> list[Build]:
    """Return the builds of a known release that meet the request, the preferred one first.

    Raise `Impossible` if there are none.
    """
    found = [build for build in builds()[release] if not _unmet(build, request)]
    if not found:
        raise Impossible(f"{_why_none(release, request)}. Nearest: {nearest(release, request)}")
    return found


def _why_none(release: str, request: StackRequest) -> str:
    left = list(builds()[release])
    subject = f"torch {release}"
    if request.channel:
        left = [build for build in left if "channel" not in _unmet(build, request)]
        if not left:
            return f"{subject} is not on the {request.channel} channel"
        subject += f" on {request.channel}"
    if request.cuda:
        offered = _listed(build.cuda for build in left)
        left = [build for build in left if "CUDA" not in _unmet(build, request)]
        if not left:
            return f"{subject} has no build for CUDA {request.cuda}, only for {offered}"
        subject += f" for CUDA {request.cuda}"
    offered = _listed(python for build in left for python in build.pythons or ())
    left = [build for build in left if "Python" not in _unmet(build, request)]
    if not left:
        return f"{subject} has no build for Python {request.python}, only for {offered}"
    return why_not_cudnn(left[0], request.cudnn or "")


def why_not_cudnn(build: Build, wanted: str) -> str:
    subject = f"{build} for CUDA {build.cuda}"
    own, mark = versions.leading(build.cudnn or "0", 3), build.provenance.mark("cudnn")
    if build.cudnn_link != "wheel":
        how = "linked statically" if build.cudnn_link == "static" else "inside its wheel"
        return f"{subject} has cuDNN {own}{mark} {how}, so it can't be swapped for {wanted}"
    if not cudnn.can_replace(own, wanted):
        return f"{subject} {cudnn.cannot_load(own, wanted, mark)}"
    return f"no wheel of cuDNN {wanted} exists for CUDA {build.cuda}"


def nearest(release: str, request: StackRequest) -> str:
    """Describe the stack nearest to the request, changing as few axes as possible.

    The release is kept where possible. If another release meets the whole request, it is named too.
    """

    def changed(build: Build) -> tuple[object, ...]:
        other_release = build.release != release
        cudnn_near = request.cudnn and versions.nearest(request.cudnn, cudnn_choices(build))
        return (
            len(_unmet(build, request)) + other_release,
            versions.distance(release, build.release),
            versions.distance(request.cuda or "0", (request.cuda and build.cuda) or "0"),
            versions.distance(request.cudnn or "0", cudnn_near or "0"),
        )

    everything = [build for rows in builds().values() for build in rows]
    best = _name(min(everything, key=changed), request)
    exact = [build for build in everything if not _unmet(build, request)]
    other = _name(min(exact, key=changed), request) if exact else best
    return best if other == best else f"{best}; or {other}"


def conda_forge_may_have(request: StackRequest) -> bool:
    release = request.release or ""
    last = next(recipe for recipe in recipes() if recipe.release == recipes()[-1].release)
    if versions.parse(release) <= versions.parse(last.release):
        return any(r.release == release and not _unmet(r, request) for r in recipes())
    # A later release may be built for anything newer, and for nothing older.
    floors = [(request.cuda, last.cuda), (request.cudnn, last.cudnn)]
    return all(versions.parse(a).major >= versions.parse(b).major for a, b in floors if a and b)


def why_not_on_conda_forge(request: StackRequest) -> str:
    """Return why conda-forge has no build for the request, and the nearest recipe."""
    release = request.release or ""
    best = min(
        recipes(),
        key=lambda recipe: (
            versions.distance(release, recipe.release),
            "CUDA" in _unmet(recipe, request),
            len(_unmet(recipe, request)),
            versions.distance(request.cuda or "99", recipe.cuda or "0"),
        ),
    )
    asked = {"CUDA": request.cuda, "cuDNN": request.cudnn, "Python": request.python}
    what = " and ".join(f"{axis} {value}" for axis, value in asked.items() if value)
    return (
        f"conda-forge has no CUDA build of torch {release}{f' for {what}' if what else ''}. "
        f"Nearest: {_name(best, request)}"
    )


def _name(build: Build, request: StackRequest) -> str:
    parts = [f"torch {build.release}", f"CUDA {build.cuda}"]
    choices = cudnn_choices(build)
    if choices:
        wanted = request.cudnn or choices[0]
        chosen = versions.select(wanted, choices) or versions.nearest(wanted, choices) or wanted
        parts.append(f"cuDNN {versions.leading(chosen, 3)}")
    if request.python:
        parts.append(f"Python {versions.nearest(request.python, build.pythons or ())}")
    return f"{', '.join(parts)} ({build.channel})"


def _listed(values: Iterable[str | None]) -> str:
    return ", ".join(sorted({value for value in values if value}, key=versions.parse))
