"""Decode the XEvent messages of one piece of an XLine into columns."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from tfdata_doctor.trace import table
from tfdata_doctor.trace.devices import DeviceEvents
from tfdata_doctor.trace.table import NO_TEXT, Array, Events, Stats, Texts
from tfdata_doctor.trace.xplane import wire
from tfdata_doctor.trace.xplane.wire import BYTES, FIXED64, VARINT, Buffer, Field, tag

LINE_EVENT = tag(4, BYTES)
EVENT_ID, EVENT_OFFSET, EVENT_DURATION, EVENT_STAT = (
    tag(1, VARINT),
    tag(2, VARINT),
    tag(3, VARINT),
    tag(4, BYTES),
)
STAT_DOUBLE, STAT_UINT, STAT_STRING, STAT_REFERENCE = (
    tag(2, FIXED64),
    tag(3, VARINT),
    tag(5, BYTES),
    tag(7, VARINT),
)
STAT_INT = tag(4, VARINT)


class Lookup:
    """A plane's metadata ids, which are any int64, mapped to our codes. Unknown ids give -1."""

    def __init__(self, pairs: Iterable[tuple[int, int]]) -> None:
        ordered = sorted(pairs) or [(0, -1)]
        self._ids, self._codes = (np.array(column, np.int64) for column in zip(*ordered, strict=True))
        self._dense: Array | None = None
        if self._ids[0] >= 0 and self._ids[-1] < 4 * len(ordered) + 1024:
            self._dense = np.full(self._ids[-1] + 3, -1, np.int32)
            self._dense[self._ids + 1] = self._codes

    def __call__(self, ids: Array) -> Array:
        if self._dense is not None:
            return self._dense.take(ids + 1, mode="clip")
        at = np.searchsorted(self._ids, ids).clip(max=len(self._ids) - 1)
        return np.where(self._ids[at] == ids, self._codes[at], -1).astype(np.int32)


class Metadata(NamedTuple):
    event_name: Lookup  # -1 for events to skip
    stat_key: Lookup  # -1 for stats to skip
    reference: Lookup
    texts: Texts
    samples_per_name: int


class EventSpans(NamedTuple):
    start: Array  # of each event
    end: Array
    others: list[Field]  # the line's own fields
    consumed: int  # bytes, up to the first field that the buffer does not hold whole


def split_line(buffer: Buffer, last: bool) -> EventSpans:
    """Find the events in a buffer that starts at one of an XLine's fields.

    Each event's place depends on the one before it. So guess all places at once from how an event
    begins, accept a run of guesses when each ends where the next begins, and step over the rest singly.
    """
    guess, start, end = _guess_events(buffer)
    run_ends = np.flatnonzero(end != np.append(guess[1:], -1))
    singles: list[Field] = []
    others: list[Field] = []
    runs, at = [], 0
    safe_end = buffer.size if last else buffer.size - wire.LONGEST_HEADER
    while at < safe_end:
        index = int(guess.searchsorted(at))
        if index < len(guess) and guess[index] == at:
            stop = int(run_ends[run_ends.searchsorted(index)]) + 1
            runs.append(np.arange(index, stop))
            at = int(end[stop - 1])
            continue
        field = wire.field_at(buffer.raw, at)
        if field.end > buffer.size:
            break
        (singles if field.tag == LINE_EVENT else others).append(field)
        at = field.end
    chosen = np.concatenate([np.empty(0, np.int64), *runs])
    return EventSpans(
        np.concatenate([start[chosen], np.array([field.start for field in singles], np.int64)]),
        np.concatenate([end[chosen], np.array([field.end for field in singles], np.int64)]),
        others,
        at,
    )


def _guess_events(buffer: Buffer) -> tuple[Array, Array, Array]:
    """An event begins with its tag, its length, its metadata id and its offset. A stat has no offset."""
    data = buffer.bytes
    # Stats share the events' tag, and outnumber them. A pass over all bytes at once rules most of them out.
    is_offset, size = data == EVENT_OFFSET, buffer.size
    offset_near = (
        is_offset[4 : size + 4] | is_offset[5 : size + 5] | is_offset[6 : size + 6] | is_offset[7 : size + 7]
    )
    guess = np.flatnonzero((data[:size] == LINE_EVENT) & offset_near)
    start = guess + 2 + (data.take(guess + 1) >> 7)
    after_id = start + 2 + (data.take(start + 1) >> 7)
    after_id += data.take(after_id - 1) >> 7
    guess = guess.compress((data.take(start) == EVENT_ID) & (data.take(after_id) == EVENT_OFFSET))
    length, start = buffer.varints(guess + 1)
    whole = np.flatnonzero((length >= 0) & (length <= buffer.size - start))
    return guess.take(whole), start.take(whole), (start + length).take(whole)


def decode(buffer: Buffer, split: EventSpans, metadata: Metadata) -> tuple[Events, Stats, Array]:
    """Also returns where each event is in the buffer. Times are relative to the line's timestamp."""
    metadata_id, rest = buffer.leading_ids(split.start, split.end)
    name = metadata.event_name(metadata_id)
    kept = np.flatnonzero(name >= 0)
    count = len(kept)
    offset_ps, duration_ps = np.zeros(count, np.int64), np.zeros(count, np.int64)
    found = [(np.empty(0, np.int64),) * 3]
    for fields in buffer.fields(rest[kept], split.end[kept]):
        is_stat = (fields.tag == EVENT_STAT).nonzero()[0]
        if len(is_stat) == len(fields.tag):
            found.append((fields.message, fields.start, fields.value))
            continue
        found.append((fields.message[is_stat], fields.start[is_stat], fields.value[is_stat]))
        _take_times(fields, offset_ps, duration_ps)
    events = Events(
        name[kept],
        offset_ps // 1000,
        (offset_ps + duration_ps) // 1000,
        np.zeros(count, np.int64),
        np.zeros(count, np.int64),
        np.full(count, NO_TEXT, np.int32),
    )
    row, start, length = map(np.concatenate, zip(*found, strict=True))
    return events, _decode_stats(buffer, events, (row, start, start + length), metadata), split.start[kept]


def decode_times(buffer: Buffer, split: EventSpans, activity: Lookup) -> DeviceEvents:
    """For a device's events, whose stats are never read. The times are written ahead of those."""
    metadata_id, rest = buffer.leading_ids(split.start, split.end)
    offset_ps, duration_ps = np.zeros((2, len(rest)), np.int64)
    for fields in islice(buffer.fields(rest, split.end), 2):
        _take_times(fields, offset_ps, duration_ps)
    return DeviceEvents(
        activity(metadata_id).astype(np.int8), offset_ps // 1000, (offset_ps + duration_ps) // 1000
    )


def _take_times(fields: wire.Fields, offset_ps: Array, duration_ps: Array) -> None:
    for column, wanted in ((offset_ps, EVENT_OFFSET), (duration_ps, EVENT_DURATION)):
        match = fields.tag == wanted
        chosen = slice(None) if match.all() else match.nonzero()[0]
        column[fields.message[chosen]] = fields.value[chosen]


def _decode_stats(
    buffer: Buffer, events: Events, spans: tuple[Array, Array, Array], metadata: Metadata
) -> Stats:
    """Fill the events' id columns, and return the other stats of a sample of them."""
    row, start, end = spans
    stat_id, start = buffer.leading_ids(start, end)
    key = metadata.stat_key(stat_id)
    rest = key >= 0
    for stat, column in (
        (table.ID, events.id),
        (table.PARENT_ID, events.parent_id),
        (table.DATASET, events.dataset),
    ):
        chosen = np.flatnonzero(key == metadata.texts.code(stat))
        kind, value, text = _values(buffer, start[chosen], end[chosen], metadata)
        whole_number = np.where((kind == STAT_INT) | (kind == STAT_UINT), value, 0)
        column[row[chosen]] = text if stat == table.DATASET else whole_number
        rest[chosen] = False
    others = np.flatnonzero(rest)
    chosen = others[_sample(events, row[others], metadata.samples_per_name)]
    kind, value, text = _values(buffer, start[chosen], end[chosen], metadata)
    number = np.select(
        [kind == STAT_INT, kind == STAT_UINT, kind == STAT_DOUBLE],
        [value.astype(float), value.view(np.uint64).astype(float), value.view(np.float64)],
        np.nan,
    )
    return Stats(row[chosen], key[chosen], number, text)


def _values(buffer: Buffer, start: Array, end: Array, metadata: Metadata) -> tuple[Array, Array, Array]:
    """Each stat's value: the tag that says its type, its 64 bits, and its text."""
    kind, value = np.zeros(len(start), np.int64), np.zeros(len(start), np.int64)
    text = np.full(len(start), NO_TEXT, np.int32)
    for fields in buffer.fields(start, end):
        chosen = slice(None) if len(fields.message) == len(start) else fields.message
        kind[chosen], value[chosen] = fields.tag, fields.value
        for index in np.flatnonzero(fields.tag == STAT_STRING):
            raw = buffer.raw[fields.start[index] : fields.start[index] + fields.value[index]]
            text[fields.message[index]] = metadata.texts.code(raw.decode("utf-8", "replace"))
    referenced = kind == STAT_REFERENCE
    text[referenced] = metadata.reference(value[referenced])
    return kind, value, text


def _sample(events: Events, rows: Array, size: int) -> Array:
    """Which of `rows` are among about `size` evenly spread events of their name and dataset."""
    sampled = np.zeros(len(events.name), bool)
    sampled[rows] = True
    candidates = np.flatnonzero(sampled)
    rank, count = table.ranks(events.name[candidates], events.dataset[candidates])
    sampled[candidates] = rank % -(-count // size) == 0
    return sampled[rows]
