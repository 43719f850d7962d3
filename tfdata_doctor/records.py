"""Frozen dataclasses to and from JSON values, for the formats that users store."""

import dataclasses
import functools
import math
import types
import typing
from typing import Any, TypeVar

Record = TypeVar("Record")

_type_hints = functools.cache(typing.get_type_hints)


def to_json(value: Any) -> Any:
    """Return `value` as dicts, lists and scalars."""
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    return value


def from_json(kind: type[Record], value: Any) -> Record:
    """Build a `kind`, or raise ValueError. Unknown keys are skipped: a later release may add some."""
    return typing.cast(Record, _build(kind, value, "the top level"))


def _build(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _build_any(arguments, value, where)
    if origin is typing.Literal and value in arguments:
        return value
    if origin is tuple and isinstance(value, list):
        kinds = [arguments[0]] * len(value) if arguments[-1] is Ellipsis else arguments
        if len(kinds) == len(value):
            return tuple(_build(k, item, where) for k, item in zip(kinds, value, strict=True))
    if origin is dict and isinstance(value, dict):
        return {key: _build(arguments[1], item, key) for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _build_record(kind, value)
    if kind is float and type(value) in (int, float) and abs(value) < 1e300 and math.isfinite(value):
        return float(value)
    if kind is not float and type(value) is kind:
        return value
    raise ValueError(f"unexpected value for {where}")


def _build_any(kinds: tuple[Any, ...], value: Any, where: str) -> Any:
    errors = []
    for kind in kinds:
        try:
            return _build(kind, value, where)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _build_record(kind: Any, value: dict[str, Any]) -> Any:
    found = {}
    for field in dataclasses.fields(kind):
        if field.name in value:
            found[field.name] = _build(_type_hints(kind)[field.name], value[field.name], field.name)
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise ValueError(f"the key {field.name} is missing")
    return kind(**found)
