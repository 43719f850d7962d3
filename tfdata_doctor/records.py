"""Frozen dataclasses to and from JSON, for the formats that users store."""

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from tfdata_doctor.errors import TfdataDoctorError

Record = TypeVar("Record")
Upgrade = Callable[[dict[str, Any]], object]  # of each JSON object, from an earlier release's form
LARGEST = 1e300


def to_json(value: Any) -> Any:
    """Return `value` as dicts, lists and scalars. msgspec alone would keep tuples."""
    return json.loads(json.dumps(_builtins(value)))


def _builtins(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=lambda one: str(one) if isinstance(one, str) else one.item())


def parse(data: bytes, upgrade: Upgrade | None = None) -> Any:
    """JSON in UTF-8, -16 or -32, with or without a BOM. Raises ValueError or RecursionError."""
    return json.loads(data, object_hook=upgrade, parse_float=_finite, parse_constant=_finite)


def from_json(kind: type[Record], value: Any) -> Record:
    """Build a `kind`, or raise ValueError. Unknown keys are skipped: a later release may add some."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, OverflowError) as error:
        raise ValueError(str(error)) from error


def dump_versioned(record: object, version: int) -> str:
    return json.dumps({"format_version": version, **_builtins(record)})


def load_versioned(kind: type[Record], data: bytes, newest: int, upgrade: Upgrade | None = None) -> Record:
    """One of the collector's files. The error's message is a clause about it."""
    try:
        stored = parse(data, upgrade)
        if not isinstance(stored, dict) or not isinstance(stored.get("format_version"), int):
            raise ValueError("it has no format_version")
        if stored["format_version"] > newest:
            raise TfdataDoctorError("a newer tfdata-doctor wrote it. Upgrade to read it.")
        return from_json(kind, stored)
    except (ValueError, TypeError, RecursionError) as error:
        raise TfdataDoctorError(f"it is damaged ({error}). Capture again.") from error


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
