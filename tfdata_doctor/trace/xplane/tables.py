"""What follows an XPlane's lines: the names of its events and stats, and its own stats."""

from typing import NamedTuple

from tfdata_doctor.trace.xplane import wire
from tfdata_doctor.trace.xplane.wire import BYTES, VARINT, tag

PLANE_EVENT_METADATA, PLANE_STAT_METADATA, PLANE_STAT = tag(4, BYTES), tag(5, BYTES), tag(6, BYTES)
ENTRY_KEY, ENTRY_VALUE, METADATA_NAME = tag(1, VARINT), tag(2, BYTES), tag(2, BYTES)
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
    tables = Tables({}, {}, {})
    names = {PLANE_EVENT_METADATA: tables.event_names, PLANE_STAT_METADATA: tables.stat_names}
    for field in wire.fields_in(data):
        if field.tag in names:
            numbers, payloads = _numbers_and_bytes(data[field.start : field.end])
            name = _numbers_and_bytes(payloads.get(ENTRY_VALUE, b""))[1].get(METADATA_NAME, b"")
            names[field.tag][numbers.get(ENTRY_KEY, 0)] = name.decode("utf-8", "replace")
        elif field.tag == PLANE_STAT:
            numbers, payloads = _numbers_and_bytes(data[field.start : field.end])
            tables.byte_stats[numbers.get(STAT_KEY, 0)] = payloads.get(STAT_BYTES, b"")
    return tables


def _numbers_and_bytes(message: bytes) -> tuple[dict[int, int], dict[int, bytes]]:
    """A small message's fields, by tag."""
    numbers, payloads = {}, {}
    for field in wire.fields_in(message):
        if field.tag & 7 == BYTES:
            payloads[field.tag] = message[field.start : field.end]
        else:
            numbers[field.tag] = wire.signed(field.value)
    return numbers, payloads
