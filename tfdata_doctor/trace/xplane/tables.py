"""What follows an XPlane's lines: the names of its events and stats, and its own stats."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from tfdata_doctor.trace.table import Array
from tfdata_doctor.trace.xplane import wire
from tfdata_doctor.trace.xplane.wire import BYTES, VARINT, tag

PLANE_EVENT_METADATA, PLANE_STAT_METADATA, PLANE_STAT = tag(4, BYTES), tag(5, BYTES), tag(6, BYTES)
ENTRY_VALUE, METADATA_NAME = tag(2, BYTES), tag(2, BYTES)
STAT_KEY, STAT_BYTES = tag(1, VARINT), tag(6, BYTES)
OPTIONS_HOST_TRACER_LEVEL = tag(2, VARINT)


class Tables(NamedTuple):
    event_names: dict[int, str]
    stat_names: dict[int, str]
    byte_stats: dict[int, bytes]

    def host_tracer_level(self) -> int | None:
        for key, options in self.byte_stats.items():
            if options and self.stat_names.get(key) == "profile_options":
                return _numbers_and_bytes(options)[0].get(OPTIONS_HOST_TRACER_LEVEL, 0)
        return None


def parse_tables(data: bytes) -> Tables:
    fields, byte_stats = list(wire.fields_in(data)), {}
    for field in fields:
        if field.tag == PLANE_STAT:
            numbers, payloads = _numbers_and_bytes(data[field.start : field.end])
            byte_stats[numbers.get(STAT_KEY, 0)] = payloads.get(STAT_BYTES, b"")
    buffer = wire.Buffer(data)
    event_names, stat_names = (
        _names(buffer, [field for field in fields if field.tag == kind])
        for kind in (PLANE_EVENT_METADATA, PLANE_STAT_METADATA)
    )
    return Tables(event_names, stat_names, byte_stats)


def _names(buffer: wire.Buffer, entries: list[wire.Field]) -> dict[int, str]:
    start, end = np.array([(entry.start, entry.end) for entry in entries], np.int64).reshape(-1, 2).T
    keys, rest = buffer.leading_ids(start, end)
    start, end = _payloads(buffer, *_payloads(buffer, rest, end, ENTRY_VALUE), METADATA_NAME)
    return {
        key: buffer.raw[first:last].decode("utf-8", "replace")
        for key, first, last in zip(keys.tolist(), start.tolist(), end.tolist(), strict=True)
    }


def _payloads(buffer: wire.Buffer, start: Array, end: Array, wanted: int) -> tuple[Array, Array]:
    """Where each message's field 2 starts and ends. Fields are written in the order of their numbers."""
    first, last = np.zeros((2, len(start)), np.int64)
    for fields in islice(buffer.fields(start, end), 2):
        match = fields.tag == wanted
        first[fields.message[match]] = fields.start[match]
        last[fields.message[match]] = (fields.start + fields.value)[match]
    return first, last


def _numbers_and_bytes(message: bytes) -> tuple[dict[int, int], dict[int, bytes]]:
    """A small message's fields, by tag."""
    numbers, payloads = {}, {}
    for field in wire.fields_in(message):
        if field.tag & 7 == BYTES:
            payloads[field.tag] = message[field.start : field.end]
        else:
            numbers[field.tag] = wire.signed(field.value)
    return numbers, payloads
