"""The names and values that axes take, and which cells a choice of them fits."""

import re
from collections.abc import Mapping

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidName, canonicalize_name

from harness import versions
from harness.model import Axes, Choice
from harness.scenario.document import Bare, fold
from harness.text import likely_fix

VERSIONED = ("torch", "python", "cuda", "cudnn", "driver")
SINGLE = (*VERSIONED, "channel", "gpu")
GROUPS = ("packages", "env", "params")
DERIVED = ("python", "cuda", "cudnn", "channel")
CHANNELS = ("pypi", "pytorch")
_NOT_SUPPORTED = ("tensorflow", "jax", "nnabla", "image")
_COMMON_SLIPS = {"pytorch": "torch", "numpy": "packages.numpy", "cudatoolkit": "cuda"}


def is_versioned(axis: str) -> bool:
    return axis in VERSIONED or axis.startswith("packages.")


def axis_name(written: str) -> str:
    """The flat name. Raises ValueError with the cause and the fix, as `axis_value` does."""
    head, dot, member = written.strip().partition(".")
    head = fold(head)
    if head in SINGLE and not dot:
        return head
    if head in _NOT_SUPPORTED:
        raise ValueError(f"the `{head}` axis is not supported by this version; remove it")
    if head not in GROUPS:
        fix = likely_fix(_COMMON_SLIPS.get(head, head), (*SINGLE, *GROUPS))
        if head in _COMMON_SLIPS:
            fix = f"did you mean `{_COMMON_SLIPS[head]}`?"
        raise ValueError(f"unknown axis `{written}`; {fix}")
    if not member:
        raise ValueError(f"`{head}` needs a map of names to values, such as {head}: {{name: [1]}}")
    if head == "packages":
        return f"packages.{_package_name(member)}"
    if head == "env":
        return f"env.{variable_name(member)}"
    if not re.fullmatch(r"[A-Za-z0-9_]+", member):
        raise ValueError(f"`{member}` can't name a parameter; use letters, digits and _")
    return f"params.{member}"


def identity(axis: str) -> str:
    """Parameters that differ in letter case alone reach the code as one variable."""
    return axis.lower() if axis.startswith("params.") else axis


def variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"`{name}` can't name a variable; use letters, digits and _")
    if name.startswith(("HARNESS_PARAM_", "HARNESS_PROBE")) or name == "HARNESS_DEVICE":
        raise ValueError(f"the harness sets `{name}`; use `device` or `params` instead")
    return name


def _package_name(name: str) -> str:
    try:
        canonical = canonicalize_name(name, validate=True)
    except InvalidName:
        raise ValueError(f"`{name}` is not a package name; write one such as numpy") from None
    if canonical == "torch":
        raise ValueError("torch has an axis of its own; write `torch:` directly under `matrix`")
    return canonical


def axis_value(axis: str, written: object) -> str | None:
    if written is None and axis.startswith("env."):
        return None
    if written is None:
        raise ValueError(f"`{axis}` has an empty value; give one, or remove the axis")
    if not isinstance(written, str):
        raise ValueError(f"a value of `{axis}` can't be a list or a map; put it in quotes")
    if "\0" in written:
        raise ValueError(f"a value of `{axis}` holds a NUL character; delete it")
    if axis.startswith("params.") and isinstance(written, Bare) and _is_boolean(written):
        return written.lower()
    if axis.startswith(("env.", "params.")):
        return str(written)
    if len(written.splitlines()) > 1 or written.endswith(("\n", "\r")):
        raise ValueError(f"a value of `{axis}` holds a line break; write each on one line")
    text = written.strip()
    if axis == "channel":
        return _channel(text.lower())
    if axis == "gpu":
        if not re.search(r"[A-Za-z0-9]", text):
            raise ValueError("`gpu` needs a model's name, such as H100")
        return text
    return _version(axis, text)


def _is_boolean(text: str) -> bool:
    return text.lower() in ("true", "false")


def _channel(name: str) -> str:
    if name == "conda-forge":
        raise ValueError("the conda-forge channel is not supported by this version; use pypi")
    if name not in CHANNELS:
        raise ValueError(f"unknown channel `{name}`; {likely_fix(name, CHANNELS)}")
    return name


def _version(axis: str, written: str) -> str:
    text = written.lower().replace(" ", "")
    if re.fullmatch(r"==?[^=,]+", text):
        text = text.lstrip("=")
    if versions.is_range(text):
        try:
            if "===" not in text and SpecifierSet(text):
                return text
        except InvalidSpecifier:
            pass
        raise ValueError(f'`{written}` is not a range of versions; write one like ">=1.4,<1.8"')
    if axis == "cuda":
        text = versions.cuda_of_variant(text) or text
    text = re.sub(r"^v|\.[x*]$", "", text)
    if axis == "torch" and re.match(r"latest|nightly|.*\.dev\d|.*\.whl$", text):
        raise ValueError(f"`{written}` is not supported by this version; name a release, as 2.3.0")
    if " " in written.lstrip("= ") or len(text) > 64 or not versions.is_version(text):
        fix = (
            "put several in brackets, as [1.2.0, 1.4.0]" if "," in text else "write one like 1.13.1"
        )
        raise ValueError(f"`{written}` is not a version of {axis}; {fix}")
    local = versions.parse(text).local
    if axis in VERSIONED and axis != "torch" and not re.fullmatch(r"\d+(\.\d+)*", text):
        raise ValueError(f"`{written}` is not a version of {axis}; use numbers and dots alone")
    if axis == "torch" and local and local != "cpu" and not versions.cuda_of_variant(local):
        raise ValueError(f"`+{local}` is not a build of torch for CUDA; write one like +cu118")
    return text


def cuda_in_torch(torch: str | None) -> str | None:
    """`2.1.0+cu118` sets `cuda` too."""
    return versions.cuda_of_variant((torch or "").partition("+")[2])


def fits(choice: Choice, axes: Axes, resolved: Mapping[str, str] | None = None) -> bool:
    """Whether a cell has one of the choice's values on each axis that the choice names.

    `resolved` holds the exact versions of the cell's stack, where they are known.
    """
    cuda = cuda_in_torch(axes.get("torch"))
    written = {**({"cuda": cuda} if cuda else {}), **axes}
    return all(
        any(_fits(axis, value, written.get(axis), (resolved or {}).get(axis)) for value in values)
        for axis, values in choice.values.items()
    )


def _fits(axis: str, wanted: str | None, written: str | None, resolved: str | None) -> bool:
    actual = resolved or written
    if wanted in (written, actual):
        return True
    if wanted is None or actual is None:
        return False
    if is_versioned(axis):
        return versions.is_version(actual) and versions.fits(wanted, actual)
    return (axis == "gpu" or _is_boolean(wanted)) and wanted.lower() == actual.lower()
