"""Formats the output of `harness inspect`, as text or JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from harness.binaries.inspection import Framework, Inspection, Library
from harness.core.text import one_line
from harness.reports.documents import json_document
from harness.reports.grid import paragraphs, wrap

_ORDER = ("framework", "linked", "other", "nvidia")
_SUFFIXES = {
    "a": "A target with `a` runs on that compute capability alone.",
    "f": "A target with `f` runs on its family: that capability, and later ones of its major.",
}
_LONGEST_PATH = 1000


def as_json(inspection: Inspection) -> str:
    return json_document("inspect", asdict(inspection))


def render(inspection: Inspection) -> str:
    libraries = sorted(inspection.libraries, key=lambda each: _ORDER.index(each.owner))
    under: dict[str, list[str]] = {}
    for library in libraries:
        under.setdefault(_heading(library, libraries), []).extend(_library(library))
    used = {target[-1] for each in libraries for target in (*each.sass, *each.ptx)}
    blocks = [
        [_title(inspection)],
        *([heading, *lines] if heading else lines for heading, lines in under.items()),
        [note for suffix, note in _SUFFIXES.items() if suffix in used],
        [
            f"Not read: {one_line(each.path, _LONGEST_PATH)}: {one_line(each.reason)}"
            for each in inspection.unread
        ],
        [line for framework in inspection.frameworks for line in wrap(_summary(framework))],
    ]
    return paragraphs(blocks)


def _title(inspection: Inspection) -> str:
    with_code = len({each.library for each in inspection.libraries})
    read = "1 binary" if inspection.binaries == 1 else f"{inspection.binaries:,} binaries"
    found = f"GPU code in {with_code:,} of {read}" if with_code else f"no GPU code in {read}"
    return f"{one_line(inspection.path, _LONGEST_PATH)}: {found}"


def _heading(library: Library, libraries: Sequence[Library]) -> str:
    if library.owner == "other":
        return "Other libraries" if any(each.owner != "other" for each in libraries) else ""
    return {
        "framework": f"{library.framework}'s own kernels",
        "linked": f"Compiled elsewhere and linked into {library.framework}, as a static cuDNN is",
        "nvidia": "NVIDIA's libraries",
    }[library.owner]


def _library(library: Library) -> Iterator[str]:
    total = sum([*library.sass.values(), *library.ptx.values()])
    entries = "1 entry" if total == 1 else f"{total:,} entries"
    compressed = "" if not library.compressed else f", {library.compressed:,} compressed"
    yield f"  {one_line(library.library, _LONGEST_PATH)} ({entries}{compressed})"
    for label, prefix, counts in (("SASS", "sm", library.sass), ("PTX", "compute", library.ptx)):
        text = "  ".join(f"{prefix}_{each.replace('.', '')}:{n}" for each, n in counts.items())
        yield from wrap(text or "none", f"    {label:<6}", " " * 10)


def _summary(framework: Framework) -> str:
    where = f" in {one_line(framework.folder, _LONGEST_PATH)}" if framework.folder else ""
    sass, ptx = (
        f"{kind} for {', '.join(targets)}" if targets else f"no {kind}"
        for kind, targets in (("SASS", framework.sass), ("PTX", framework.ptx))
    )
    return f"{framework.name}{where} has {sass}, and {ptx}."
