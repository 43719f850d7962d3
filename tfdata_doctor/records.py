"""Frozen dataclasses to and from JSON, for the formats that users store."""

import json
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

Record = TypeVar("Record")
LARGEST = 1e300


def to_json(value: Any) -> Any:
    """Return `value` as dicts, lists and scalars. msgspec alone would keep tuples."""
    return json.loads(json.dumps(msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item())))


def parse(data: bytes) -> Any:
    """JSON in UTF-8, -16 or -32, with or without a BOM. Raises ValueError or RecursionError."""
    return json.loads(data, parse_float=_finite, parse_constant=_finite)


def from_json(kind: type[Record], value: Any) -> Record:
    """Build a `kind`, or raise ValueError. Unknown keys are skipped: a later release may add some."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, OverflowError) as error:
        raise ValueError(str(error)) from error


def _finite(text: str) -> float:
    if not abs(number := float(text)) < LARGEST:
        raise ValueError(f"{text[:20]} is no measurement")
    return number


def numbers(value: object, name: str = "") -> Iterator[tuple[str, float]]:
    """Each number in a record, with its field's name. Dicts hold TensorFlow's settings, and are left out."""
    if isinstance(value, int | float):
        yield name, value
    elif isinstance(value, tuple):
        for item in value:
            yield from numbers(item, name)
    else:
        for key, item in getattr(value, "__dict__", {}).items():
            yield from numbers(item, key)
