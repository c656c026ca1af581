"""The keys of a scenario. Those whose own keys are axes are read in choices.py."""

import re
from typing import Annotated, Any, Literal

from packaging.requirements import Requirement
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from harness import patterns
from harness.scenario.axes import image_name, variable_name
from harness.scenario.document import fold

SCHEMA = 1
# Linux's, in the order of their numbers, whichever system reads the scenario.
_SIGNALS = (
    *("HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2"),
    *("PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG"),
    *("XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS"),
)


def listed(value: object) -> list[Any]:
    """A single value needs no list."""
    return value if isinstance(value, list) else [value]


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _device(value: object) -> object:
    return "gpu" if _word(value) == "cuda" else _word(value)


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("this text holds a NUL character; delete it")
    return text


def _schema(number: int) -> int:
    if number != SCHEMA:
        raise ValueError(f"this version reads schema {SCHEMA}, not {number}; upgrade the harness")
    return number


def _regex(pattern: str) -> str:
    try:
        patterns.compiled(pattern)
    except ValueError as error:
        raise ValueError(f"bad regex ({error}); escape it, or use `text` for plain words") from None
    return pattern


def _exception(name: str) -> str:
    if not all(part.isidentifier() for part in name.strip().split(".")):
        raise ValueError(f"`{name}` is not a class name; put the message under `text`")
    return name.strip().rpartition(".")[2]


def _signal(written: str) -> str:
    name = written.strip().upper().removeprefix("SIG")
    by_number = {str(number): each for number, each in enumerate(_SIGNALS, 1)}
    name = by_number.get(name, name)
    if name not in _SIGNALS:
        raise ValueError(f"unknown signal `{written}`; write one like SIGSEGV or SIGABRT")
    return "SIG" + name


def _requirement(written: str) -> str:
    text = written.strip()
    if text.startswith("-") or " --" in text:
        raise ValueError(f"`{text}` is an installer option; list packages only, such as scipy>=1.5")
    try:
        requirement = Requirement(text)
        if requirement.marker:
            requirement.marker.evaluate()
    except (ValueError, KeyError):
        requirement = None
    if not requirement or not text.isprintable() or "===" in text:
        raise ValueError(f"`{text}` is not a requirement; write each like scipy or scipy>=1.5")
    if requirement.url or requirement.name.endswith((".whl", ".tar.gz", ".zip", ".txt")):
        raise ValueError(f"`{text}` names a file or an address; name a package of your index")
    return str(requirement)


def _bytes(written: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(written).strip().lower())
    count = match and int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
    if not count or count < 1 << 16:
        raise ValueError(f"`{written}` is not a usable size; write one like 512m or 8g")
    return count


def _seconds(written: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h)", str(written).strip().lower())
    return float(match[1]) * {"s": 1, "h": 3600}.get(match[2], 60) if match else written


def _command(written: object) -> object:
    if isinstance(written, str) and " " in written.strip():
        raise ValueError("`command` is a list of words, not a shell line; write [python, repro.py]")
    return listed(written)


def _hang(written: object) -> object:
    if isinstance(written, dict):
        raise ValueError("`hang` takes only true in this version; set `timeout` for the wait")
    return written


Text = Annotated[str, AfterValidator(_no_nul)]
Filled = Annotated[str, Field(min_length=1), AfterValidator(_no_nul)]
Size = Annotated[int, BeforeValidator(_bytes)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: object) -> object:
        """A known key with no value is as good as left out."""
        if not isinstance(data, dict):
            return data
        folded: dict[str, object] = {}
        for key, value in data.items():
            if fold(key) in folded:
                folded[f"{REPEATED}{key}"] = value
            else:
                folded[fold(key)] = value
        return {k: v for k, v in folded.items() if v is not None or k not in cls.key_names()}

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]


# Marks a key that repeats another in a different spelling, so that it is refused on its own line.
REPEATED = "\0"


class OutputSection(Section):
    differs_from: dict[str, Any] = Field(min_length=1)
    rtol: Tolerance | None = None
    atol: Tolerance = 0.0


class FailureSection(Section):
    text: Filled | None = None
    regex: Annotated[Filled, AfterValidator(_regex)] | None = None
    exception: Annotated[str, AfterValidator(_exception)] | None = None
    signal: Annotated[str, AfterValidator(_signal)] | None = None
    hang: Annotated[bool, BeforeValidator(_hang)] = False
    output: OutputSection | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> "FailureSection":
        fails = self.text or self.regex or self.exception or self.signal or self.hang
        if (self.output and fails) or (self.hang and self.signal):
            key = "`output`" if self.output else "`hang`"
            raise ValueError(
                f"{key} and the keys beside it can never hold together; to accept either, make "
                "`failure` a list"
            )
        return self


class ScenarioFile(Section):
    schema_number: Annotated[int, AfterValidator(_schema)] = Field(SCHEMA, alias="schema")
    name: Filled | None = None
    description: str = ""
    report: str = ""
    snippet: Filled | None = None
    script: Filled | None = None
    command: Annotated[list[Text], BeforeValidator(_command), Field(min_length=1)] | None = None
    files: Annotated[list[Filled], BeforeValidator(listed)] = []
    device: Annotated[Literal["gpu", "cpu"], BeforeValidator(_device)] = "gpu"
    requires: Annotated[
        list[Annotated[str, AfterValidator(_requirement)]], BeforeValidator(listed)
    ] = []
    env: dict[Annotated[str, AfterValidator(variable_name)], Text | None] = {}
    failure: Annotated[list[FailureSection], BeforeValidator(listed)] = []
    matrix: dict[str, Any] = {}
    repeat: int = Field(1, ge=1)
    timeout: Annotated[float, BeforeValidator(_seconds)] = Field(300, gt=0, allow_inf_nan=False)
    expect: Annotated[list[dict[str, Any]], BeforeValidator(listed)] = []
    network: bool = False
    memory: Size | None = None
    shm_size: Size | None = None
    setup: Annotated[list[Filled], BeforeValidator(listed)] = []
    base_image: Annotated[str, AfterValidator(image_name)] | None = None
