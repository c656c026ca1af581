"""Converts dataclasses to JSON-like data and back, checking them against their type hints.

This uses only pydantic's core, since importing the rest of pydantic would slow every start.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic_core import SchemaSerializer, SchemaValidator, core_schema

from harness.core.files import write_atomically

T = TypeVar("T")

_SCALARS = {
    Any: "any",
    NoneType: "none",
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    datetime: "datetime",
}


class Limits(dict[str, object]):
    """For `Annotated`: keys of the type's core schema, such as `min_length` or `pattern`."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class Before:
    """For `Annotated`: converts a value before validation. The function may raise `ValueError`."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self.function = function


class After:
    """For `Annotated`: converts a value after validation. The function may raise `ValueError`."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self.function = function


class Closed:
    """Base for dataclasses that reject unknown keys. Other dataclasses ignore such keys."""

    @classmethod
    def prepared(cls, data: object) -> object:
        """Return the data to validate. A subclass can override this to rewrite keys first."""
        return data


def key_of(field: "dataclasses.Field[Any]") -> str:
    """Return the key under which a dataclass field is stored."""
    key: str = field.metadata.get("key", field.name)
    return key


def deserialize(kind: type[T], data: object) -> T:
    """Build a `kind` from JSON-like data. Raise `ValidationError`, a `ValueError`, on bad data."""
    value: T = _validator(kind).validate_python(data)
    return value


def serialize(value: object, *, defaults: bool = True) -> Any:
    return _serializer(type(value)).to_python(value, mode="json", exclude_defaults=not defaults)


def read_cached(path: Path, kind: type[T]) -> T | None:
    """Read a value from a JSON file. Return None, a cache miss, if it is missing or damaged."""
    try:
        value: T = _validator(kind).validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
    return value


def write_cached(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(serialize(value)))


def _schema(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _annotated(_schema(arguments[0]), arguments[1:])
    if origin is Literal:
        return core_schema.literal_schema(list(arguments))
    if origin in (Union, UnionType):
        choices = [_schema(each) for each in arguments if each is not NoneType]
        either = choices[0] if len(choices) == 1 else core_schema.union_schema(choices)
        return core_schema.nullable_schema(either) if NoneType in arguments else either
    if origin is tuple:
        items = [_schema(each) for each in arguments if each is not ...]
        return core_schema.tuple_schema(items, variadic_item_index=0 if ... in arguments else None)
    if origin is list:
        return core_schema.list_schema(_schema(arguments[0]))
    if origin in (dict, Mapping):
        return core_schema.dict_schema(_schema(arguments[0]), _schema(arguments[1]))
    if hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    if dataclasses.is_dataclass(hint):
        return _dataclass(hint)
    if isinstance(hint, type) and issubclass(hint, Enum):
        return core_schema.enum_schema(hint, list(hint), sub_type="str")
    raise TypeError(f"{hint} can't be converted to JSON")


def _annotated(schema: Any, notes: tuple[object, ...]) -> Any:
    for limits in (note for note in notes if isinstance(note, Limits)):
        schema = schema | limits
    for note in notes:
        if isinstance(note, Before):
            schema = core_schema.no_info_before_validator_function(note.function, schema)
        elif isinstance(note, After):
            schema = core_schema.no_info_after_validator_function(note.function, schema)
    return schema


def _new_dataclass(kind: Any) -> Any:
    hints, fields = get_type_hints(kind, include_extras=True), dataclasses.fields(kind)
    is_closed = issubclass(kind, Closed)
    keys = core_schema.dataclass_args_schema(
        kind.__name__,
        [_field(field, _schema(hints[field.name])) for field in fields],
        extra_behavior="forbid" if is_closed else "ignore",
    )
    return core_schema.dataclass_schema(
        kind,
        core_schema.no_info_before_validator_function(kind.prepared, keys) if is_closed else keys,
        [field.name for field in fields],
        post_init=hasattr(kind, "__post_init__"),
    )


def _field(field: "dataclasses.Field[Any]", schema: Any) -> core_schema.DataclassField:
    if field.default is not dataclasses.MISSING:
        schema = core_schema.with_default_schema(schema, default=field.default)
    elif field.default_factory is not dataclasses.MISSING:
        schema = core_schema.with_default_schema(schema, default_factory=field.default_factory)
    return core_schema.dataclass_field(field.name, schema, validation_alias=key_of(field))


_dataclass: Callable[[Any], Any] = cache(_new_dataclass)
_validator: Callable[[Any], SchemaValidator] = cache(lambda kind: SchemaValidator(_schema(kind)))
_serializer: Callable[[Any], SchemaSerializer] = cache(lambda kind: SchemaSerializer(_schema(kind)))
