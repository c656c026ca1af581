"""A scenario file to a checked `Scenario`."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harness.model import OutputRule, Scenario, Signature
from harness.scenario import axes, matrix, schema
from harness.scenario.choices import ChoiceReader
from harness.scenario.document import Document, fold, read
from harness.scenario.sources import read_sources
from harness.text import likely_fix, one_line

_NOT_SUPPORTED = (
    *("project", "requirements", "mounts", "toolkit", "build", "success", "gpu_count"),
    *("metrics", "metric"),
)
_WANTED = {
    "string_type": "plain text; put it in quotes if it holds `: ` or brackets",
    "string_too_short": "some text",
    "too_short": "at least one entry",
    "dict_type": "a map of `key: value` pairs",
    "model_type": "a map of `key: value` pairs",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
}


def load(path: Path) -> Scenario:
    document = read(path)
    file = _check_keys(document)
    command, files = read_sources(document, file)
    choices = ChoiceReader(document)
    scenario = Scenario(
        name=one_line(file.name or path.stem),
        path=path,
        description=one_line(file.description),
        report=one_line(file.report),
        command=command,
        is_command=file.command is not None,
        files=files,
        device=file.device,
        requires=tuple(file.requires),
        env=file.env,
        matrix=choices.matrix(file.matrix),
        failure=tuple(_signature(choices, *each) for each in enumerate(file.failure)),
        repeat=file.repeat,
        timeout=file.timeout,
        expect=tuple(
            choices.expectation(("expect", n), rule) for n, rule in enumerate(file.expect)
        ),
        network=file.network,
        memory=file.memory,
        shm_size=file.shm_size,
        setup=tuple(file.setup),
        base_image=file.base_image,
    )
    if any("{params." in word for word in command):
        problem = "`{params...}` in a command is not supported by this version"
        document.complain(("command",), f"{problem}; read HARNESS_PARAM_<NAME> in the code")
    document.raise_problems()
    matrix.check_size(scenario.matrix)
    return scenario


def _signature(choices: ChoiceReader, number: int, section: schema.FailureSection) -> Signature:
    output = None
    if section.output:
        location = ("failure", number, "output", "differs_from")
        reference = choices.reference(location, section.output.differs_from)
        output = OutputRule(reference, section.output.rtol, section.output.atol)
    text = section.text and section.text.strip("\n")
    return Signature(text, section.regex, section.exception, section.signal, section.hang, output)


def _check_keys(document: Document) -> schema.ScenarioFile:
    """The keys that are sound, so that their own problems are reported with the others'."""
    data = document.root.plain() or {}
    try:
        return schema.ScenarioFile.model_validate(data)
    except ValidationError as error:
        unsound = set()
        for problem in error.errors():
            location = tuple(
                step.removeprefix(schema.REPEATED) if isinstance(step, str) else step
                for step in problem["loc"]
            )
            document.complain(location, _in_words(problem))
            unsound.add(fold(str(location[0])) if location else None)
    if unsound & {None, "schema", "matrix"}:
        document.raise_problems()
    return schema.ScenarioFile.model_validate(
        {key: value for key, value in data.items() if fold(key) not in unsound}
    )


def _in_words(problem: Any) -> str:
    keys = [step for step in problem["loc"] if isinstance(step, str)]
    subject = f"`{keys[-1]}`" if keys else "a scenario"
    if problem["type"] == "extra_forbidden":
        return _unknown_key(keys)
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return f"{subject} is missing; add it"
    if keys == ["failure"]:
        return "`failure` needs a map; write it like `failure: {text: CUDNN_STATUS_MAPPING_ERROR}`"
    if problem["type"] in _WANTED:
        return f"{subject} needs {_WANTED[problem['type']]}"
    return f"{subject} {problem['msg'].removeprefix('Input ')}"


def _unknown_key(keys: list[str]) -> str:
    *parents, key = keys
    if key.startswith(schema.REPEATED):
        return f"repeated key `{key.removeprefix(schema.REPEATED)}`; keep one"
    if key in _NOT_SUPPORTED:
        return f"`{key}` is not supported by this version; remove it"
    if not parents and key in (*axes.SINGLE, "packages", "params", "include", "exclude"):
        return f"unknown key `{key}` here; indent it under `matrix`"
    if not parents and key in schema.FailureSection.key_names():
        return f"unknown key `{key}` here; indent it under `failure`"
    section = (schema.ScenarioFile, schema.FailureSection, schema.OutputSection)[len(parents)]
    return f"unknown key `{key}`; {likely_fix(key, section.key_names())}"
