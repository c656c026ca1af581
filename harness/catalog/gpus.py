"""GPU models, their names as people type them, and the compiled code that runs on them."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from harness.catalog import tables
from harness.core import versions
from harness.core.errors import BadInput
from harness.core.text import one_line

# These embedded parts run only code compiled for exactly their capability.
_EMBEDDED = ("3.2", "5.3", "6.2", "7.2", "8.7", "10.1", "11.0")
_BRANDS = ("nvidia", "geforce", "tesla")
# Words that never tell one capability from another.
_IRRELEVANT_WORD = re.compile(
    r"\d+(g|gb|gib)|gb|gib|sxm\d?|pcie|hbm\d?e?|nvl|mig|gpu|laptop|mobile|oc"
)
_CAPABILITY = re.compile(
    r"(?:sm|compute)[ _-]?(\d{1,2})(\d)[af]?|(?:(?:sm|cc|compute capability)[ _]?)?(\d{1,2})\.(\d)"
)


@dataclass(frozen=True)
class Model:
    name: str | None  # None where only a capability is named
    capability: str


@cache
def capabilities() -> dict[str, str]:
    return {row["name"]: row["cc"] for row in tables.rows("gpus")}


@cache
def _models() -> list[tuple[list[str], Model]]:
    return [(_words(name), Model(name, cc)) for name, cc in capabilities().items()]


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[rg]tx)(?=a?\d)|(?<=\d)(?=ti\b|super\b)", " ", name.lower())
    return [word for word in re.findall(r"[a-z0-9]+", spaced) if word not in _BRANDS]


def _are_among(asked: list[str], words: list[str]) -> bool:
    actual = iter(words)
    return bool(asked) and all(word in actual for word in asked)


def is_named(wanted: str, name: str) -> bool:
    """Return whether the words of `wanted` appear, in order, in a GPU's full name.

    `H100` matches "NVIDIA H100 80GB HBM3", but `A10` does not match an A100.
    """
    return _are_among(_words(wanted), _words(name))


def is_known(wanted: str) -> bool:
    return any(is_named(wanted, name) for name in capabilities())


def matching(text: str) -> list[Model]:
    """Return every model that a GPU's name, an architecture or a compute capability may mean."""
    plain = " ".join(text.lower().split())
    if found := _CAPABILITY.fullmatch(plain):
        major, minor = filter(None, found.groups())
        capability = f"{int(major)}.{minor}"
        known = {*capabilities().values(), *_EMBEDDED}
        is_later = versions.parse(capability).major > max(versions.parse(k).major for k in known)
        has_driver = tables.row_with("driver_capabilities", "cc", capability)
        return [Model(None, capability)] if capability in known or is_later or has_driver else []
    if family := {r["cc"] for r in tables.rows("gpus") if r["architecture"].lower() == plain}:
        return [Model(None, cc) for cc in sorted(family, key=versions.parse)]
    asked = _words(plain)
    untrimmed = _words(re.sub(r"\b\d{1,3} ?gi?b\b", "", plain))
    for words in (asked, [word for word in untrimmed if not _IRRELEVANT_WORD.fullmatch(word)]):
        if not any(word == "titan" or _is_a_number(word) for word in words):
            break
        named = [(own, model) for own, model in _models() if _are_among(words, own)]
        if named:
            return [model for own, model in named if own == words] or [m for _, m in named]
    return []


def _is_a_number(word: str) -> bool:
    return any(map(str.isdigit, word)) and not _IRRELEVANT_WORD.fullmatch(word)


def find(text: str) -> Model:
    """Return the GPU model that `text` names, or raise `BadInput` if it is unknown or ambiguous.

    A name that fits several models is accepted if they share a compute capability.
    """
    models, typed = matching(text), one_line(text, 60)
    if not models:
        raise BadInput(
            f"the catalog knows no GPU `{typed}`; {_suggestion(typed)}give its compute capability, "
            "such as sm_86: `nvidia-smi --query-gpu=compute_cap --format=csv` prints it"
        )
    kinds = {model.capability: model for model in sorted(models, key=_length, reverse=True)}
    if len(kinds) > 1:
        choices = [
            f"{kinds[cc].name} ({target_name(cc)})" if kinds[cc].name else target_name(cc)
            for cc in sorted(kinds, key=versions.parse)
        ]
        raise BadInput(f"`{typed}` fits GPUs of different kinds; say which: {', '.join(choices)}")
    # `3090` means the RTX 3090 and not its Ti. But `A100` has no base model, so it stays as typed.
    shortest = min(models, key=_length)
    is_base = all(m is shortest or is_named(shortest.name or "", m.name or "") for m in models)
    name = typed.upper() if typed.islower() else typed
    return shortest if is_base else Model(name, shortest.capability)


def _length(model: Model) -> int:
    return len(_words(model.name or ""))


def _suggestion(typed: str) -> str:
    names = {" ".join(words): model.name for words, model in _models()}
    close = difflib.get_close_matches(" ".join(_words(typed)), names, n=1, cutoff=0.7)
    return f"did you mean `{names[close[0]]}`? Or " if close else ""


def target_name(capability: str) -> str:
    return "sm_" + capability.replace(".", "")


def plain_target(target: str) -> str:
    """Return a compile target's capability, without an `a` or `f` suffix.

    The suffixes restrict a target: `9.0a` runs on 9.0 alone, and `10.0f` within its family.
    """
    return target.rstrip("af")


def sass_runs_on(sass: Iterable[str], capability: str) -> bool:
    return any(_runs_on(target, capability, is_ptx=False) for target in sass)


def ptx_runs_on(ptx: Iterable[str], capability: str) -> bool:
    return any(_runs_on(target, capability, is_ptx=True) for target in ptx)


def _runs_on(target: str, capability: str, is_ptx: bool) -> bool:
    built, gpu = versions.parse(plain_target(target)), versions.parse(capability)
    if target.endswith("a") or (capability in _EMBEDDED and not is_ptx):
        return built == gpu
    is_portable = is_ptx and not target.endswith("f")
    return built <= gpu and (is_portable or built.major == gpu.major)
