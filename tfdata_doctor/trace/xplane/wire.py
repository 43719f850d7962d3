"""The protobuf wire format, read from a file in pieces and decoded for many messages at once.

The protobuf library would hold the whole file and an object per event, at seven times the file's size.
Without it, analysis also works beside whichever version the user's TensorFlow pins.
"""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from tfdata_doctor.trace import limits, problems
from tfdata_doctor.trace.table import Array

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
LONGEST_HEADER = 20  # a tag and a varint


def tag(number: int, wire_type: int) -> int:
    return number << 3 | wire_type


def signed(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


class Field(NamedTuple):
    tag: int
    value: int  # a varint's value, or the length of the payload
    start: int  # of the payload
    end: int


def _varint(data: bytes, at: int) -> tuple[int, int]:
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise problems.cut_short() if len(data) < at + 10 else problems.damaged("a number never ends")


def field_at(data: bytes, at: int, offset: int = 0) -> Field:
    """The field whose header is at `data[at]`. Its positions are shifted by `offset`."""
    field_tag, at = _varint(data, at)
    wire_type = field_tag & 7
    if field_tag < 8 or wire_type not in (VARINT, FIXED64, BYTES, FIXED32):
        raise problems.damaged("it is not a protobuf message")
    if wire_type in (FIXED64, FIXED32):
        return Field(field_tag, 0, at + offset, at + offset + (8 if wire_type == FIXED64 else 4))
    value, at = _varint(data, at)
    return Field(field_tag, value, at + offset, at + offset + (value if wire_type == BYTES else 0))


def fields_in(message: bytes) -> Iterator[Field]:
    padded, at = message + bytes(LONGEST_HEADER), 0
    while at < len(message):
        found = field_at(padded, at)
        if found.end > len(message):
            raise problems.damaged("a field runs past its message")
        yield found
        at = found.end


def read_range(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    data = file.read(end - start)
    if len(data) < end - start:
        raise problems.cut_short()
    return data


def fields_in_file(file: BinaryIO, start: int, end: int) -> Iterator[Field]:
    """Walk a message's fields without reading their payloads. The last may end after `end`."""
    while start < end:
        file.seek(start)
        found = field_at(file.read(LONGEST_HEADER), 0, start)
        yield found
        start = found.end


class Fields(NamedTuple):
    """One field from each of many messages."""

    message: Array
    tag: Array
    value: Array
    start: Array


_GAPS = np.array(
    [
        (0x007F007F007F007F, 0x7F007F007F007F00, 1),
        (0x00003FFF00003FFF, 0x3FFF00003FFF0000, 2),
        (0x000000000FFFFFFF, 0x0FFFFFFF00000000, 4),
    ],
    np.uint64,
)


class Buffer:
    """Bytes in which varints are decoded at many positions at once."""

    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self.raw = data + bytes(2 * LONGEST_HEADER)  # so that no read runs off the end
        self.bytes: Array = np.frombuffer(self.raw, np.uint8)
        self.words: Array = np.ndarray((len(self.raw) - 7,), "<u8", self.raw, strides=(1,))

    def varints(self, at: Array) -> tuple[Array, Array]:
        """The varints at these positions as int64, and the positions after them."""
        first = self.bytes.take(at)
        long = (first >= 0x80).nonzero()[0]
        if 4 * len(long) > 3 * len(at):  # Picking them out would cost more than it saves.
            return self._long_varints(at)
        value, after = first.astype(np.int64), at + 1
        if len(long):
            value[long], after[long] = self._long_varints(at[long])
        return value, after

    def _long_varints(self, at: Array) -> tuple[Array, Array]:
        u = np.uint64
        word = self.words[at]
        stops = ~word & u(0x8080808080808080)
        mask = stops ^ (stops - u(1))  # every bit up to the first byte that ends a varint
        length = ((mask & u(0x0101010101010101)) * u(0x0101010101010101) >> u(56)).view(np.int64)
        word &= mask
        # Close the gaps that the continuation bits leave: 7-bit groups to 14, 28, then 56 bits.
        for low, high, gap in _GAPS:
            upper = word & high
            upper >>= gap
            word &= low
            word |= upper
        longer = np.flatnonzero(stops == 0)
        if len(longer):
            ninth, tenth = (self.bytes.take(at[longer] + index).astype(u) for index in (8, 9))
            more = ninth >> u(7)
            word[longer] |= (ninth & u(0x7F)) << u(56) | (tenth & more) << u(63)
            length[longer] += 1 + more.view(np.int64)
        return word.view(np.int64), at + length

    def leading_ids(self, start: Array, end: Array) -> tuple[Array, Array]:
        """Each message's field 1, written first unless it is 0; and where its other fields start."""
        value, after = self.varints(start + 1)
        absent = np.flatnonzero((self.bytes.take(start) != tag(1, VARINT)) | (start >= end))
        value[absent], after[absent] = 0, start[absent]
        return value, after

    def fields(self, start: Array, end: Array) -> Iterator[Fields]:
        """Yield the first field of every message, then the second of those that have one, and so on."""
        message, cursor = np.arange(len(start)), start
        if (start > end).any():
            raise problems.damaged("a field runs past its event")
        for _ in range(limits.FIELDS_PER_EVENT + 1):
            if not (more := cursor < end).all():
                rest = np.flatnonzero(more)
                message, cursor, end = message.take(rest), cursor.take(rest), end.take(rest)
            if not len(message):
                return
            tags, cursor = self.varints(cursor)
            value, after = self.varints(cursor)
            cursor = self._past_payloads(tags, cursor, value, after)
            if (cursor > end).any():
                raise problems.damaged("a field runs past its event")
            yield Fields(message, tags, value, after)
        raise problems.over_limit(f"an event with more than {limits.FIELDS_PER_EVENT} fields")

    def _past_payloads(self, tags: Array, cursor: Array, value: Array, after: Array) -> Array:
        """Where each field ends. `value` and `after` were read as varints, and are mended for fixed sizes."""
        some, every = (int(bits.reduce(tags)) & 7 for bits in (np.bitwise_or, np.bitwise_and))
        if some == VARINT:
            return after
        payload = value if some == every == BYTES else np.where(tags & 7 == BYTES, value, 0)
        if payload.view(np.uint64).max() > self.size:
            raise problems.damaged("a field runs past its event")
        if some != BYTES:
            if not np.isin(tags & 7, (VARINT, FIXED64, BYTES, FIXED32)).all():
                raise problems.damaged("an event is not a protobuf message")
            wide, narrow = tags & 7 == FIXED64, tags & 7 == FIXED32
            value[wide] = self.words[cursor[wide]].view(np.int64)
            after[wide], after[narrow] = cursor[wide] + 8, cursor[narrow] + 4
        return np.asarray(after + payload)
