"""Read `*.xplane.pb`: walk the file's planes and lines, a piece at a time."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import BinaryIO

import numpy as np

from tfdata_doctor.trace import devices, limits, problems, table
from tfdata_doctor.trace.table import Trace, TraceBuilder
from tfdata_doctor.trace.xplane import wire
from tfdata_doctor.trace.xplane.events import EventSpans, Lookup, Metadata, decode, decode_times, split_line
from tfdata_doctor.trace.xplane.tables import parse_tables
from tfdata_doctor.trace.xplane.wire import BYTES, VARINT, Field, tag

SPACE_PLANE = tag(1, BYTES)
PLANE_ID, PLANE_NAME, PLANE_LINE = tag(1, VARINT), tag(2, BYTES), tag(3, BYTES)
LINE_ID, LINE_NAME, LINE_TIMESTAMP = tag(1, VARINT), tag(2, BYTES), tag(3, VARINT)
HOST_PLANES = ("/host:CPU", "Host Threads")
ENVIRONMENT_PLANE = "Task Environment"
PIECE_BYTES = 1 << 20  # The arrays made from a piece of this size stay in the CPU's cache.
REUSED_BYTES = 12 << 20


def _batches(lines: list[Field]) -> Iterator[list[Field]]:
    batch: list[Field] = []
    for line in lines:
        if batch and line.end - batch[0].start > PIECE_BYTES:
            yield batch
            batch = []
        batch.append(line)
    yield from [batch] if batch else ()


@dataclass
class XplaneReader:
    file: BinaryIO
    advance: Callable[[int], None] = lambda count: None
    skip: Callable[[str], bool] = table.is_noise
    samples_per_name: int = table.SAMPLES_PER_NAME
    _builder: TraceBuilder = field(default_factory=TraceBuilder)

    def read(self) -> Trace:
        size = self.file.seek(0, 2)
        # Once glibc has freed a block, it reuses smaller ones, rather than ask for new pages for each array.
        np.empty(min(size, REUSED_BYTES), np.uint8)
        for count, found in enumerate(wire.fields_in_file(self.file, 0, size)):
            if count > limits.THREADS:
                raise problems.over_limit(f"more than {limits.THREADS:,} planes")
            if found.end > size:
                if not self._builder.recorded:
                    raise problems.cut_short()
                self._builder.warnings.append("the file ends early, but the host's events in it are whole.")
            elif found.tag == SPACE_PLANE:
                self._read_plane(found)
            elif found.tag & 7 != BYTES:
                raise problems.damaged("it is not an XSpace message")
        return self._builder.finish()

    def _read_plane(self, plane: Field) -> None:
        name, lines, tables_start = "", [], plane.start
        for count, found in enumerate(wire.fields_in_file(self.file, plane.start, plane.end)):
            if found.end > plane.end:
                raise problems.damaged("a line runs past its plane")
            if count > limits.THREADS:
                raise problems.over_limit(f"more than {limits.THREADS:,} threads")
            if found.tag == PLANE_NAME:
                name = self._text(found)
                if not name.startswith((*HOST_PLANES, ENVIRONMENT_PLANE)) and not devices.is_device(name):
                    self.advance(plane.value)
                    return
            elif found.tag == PLANE_LINE:
                lines.append(found)
            elif found.tag != PLANE_ID:
                break
            tables_start = found.end
        tables = parse_tables(wire.read_range(self.file, tables_start, plane.end))
        if name == ENVIRONMENT_PLANE:
            self._builder.host_tracer_level = tables.host_tracer_level()
        elif devices.is_device(name):
            self._read_device(name, lines, tables.event_names)
        elif name:
            metadata = self._metadata(tables.event_names, tables.stat_names)
            for batch in _batches(lines):
                self._read_lines(batch, metadata)

    def _text(self, found: Field) -> str:
        return wire.read_range(self.file, found.start, min(found.end, found.start + 100)).decode(
            "utf-8", "replace"
        )

    def _read_device(self, plane: str, lines: list[Field], names: dict[int, str]) -> None:
        activities = {key: devices.activity_of(name) for key, name in names.items()}
        titles = [self._line_name(line) for line in lines]
        # A TPU's programs cover the same time as its ops in far fewer events, but hide a wait for input.
        whole_programs = devices.TPU_PROGRAMS in titles and devices.Activity.INFEED not in activities.values()
        tpu_line = devices.TPU_PROGRAMS if whole_programs else devices.TPU_OPS
        lookup, found = Lookup(activities.items()), self._builder.devices.setdefault(plane, [])
        for line, title in zip(lines, titles, strict=True):
            if not devices.holds_work(plane, title, tpu_line):
                self.advance(line.value)
                continue
            header = {LINE_TIMESTAMP: 0}
            for piece in [decode_times(*part, lookup) for part in self._pieces(line, header)]:
                piece.start[:] += header[LINE_TIMESTAMP]
                piece.end[:] += header[LINE_TIMESTAMP]
                found.append(piece)

    def _line_name(self, line: Field) -> str:
        leading = islice(wire.fields_in_file(self.file, line.start, line.end), 2)
        return next((self._text(found) for found in leading if found.tag == LINE_NAME), "")

    def _metadata(self, events: dict[int, str], stats: dict[int, str]) -> Metadata:
        names, texts = self._builder.names, self._builder.texts
        codes = {key: names.code(name) for key, name in events.items()}
        return Metadata(
            Lookup((key, codes[key]) for key, name in events.items() if not self.skip(name)),
            Lookup((key, texts.code(name)) for key, name in stats.items() if name not in table.UNUSED_STATS),
            Lookup((key, texts.code(name)) for key, name in stats.items()),
            texts,
            self.samples_per_name,
        )

    def _read_lines(self, lines: list[Field], metadata: Metadata) -> None:
        """One line, or several short ones that are decoded together: each call of NumPy has its price."""
        headers = [{LINE_ID: 0, LINE_TIMESTAMP: 0} for _ in lines]
        pieces: list[tuple[dict[int, int], tuple[table.Events, table.Stats]]] = []
        starts = np.cumsum([0, *(line.value for line in lines)])
        for buffer, split in (
            self._pieces(lines[0], headers[0]) if len(lines) == 1 else self._joined(lines, headers)
        ):
            events, stats, places = decode(buffer, split, metadata)
            self._builder.recorded += len(split.start)
            cuts = places.searchsorted(starts, "right") if len(lines) > 1 else np.array([0, len(places)])
            pieces += zip(headers, table.parts(events, stats, cuts), strict=True)
        for header, (events, stats) in pieces:
            events.start += header[LINE_TIMESTAMP]
            events.end += header[LINE_TIMESTAMP]
            self._builder.add(header[LINE_ID], events, stats)

    def _joined(
        self, lines: list[Field], headers: list[dict[int, int]]
    ) -> Iterator[tuple[wire.Buffer, EventSpans]]:
        buffer = wire.Buffer(b"".join(wire.read_range(self.file, line.start, line.end) for line in lines))
        split, ends = split_line(buffer, last=True), list(accumulate(line.value for line in lines))
        field_ends = np.concatenate([[0], split.end, [other.end for other in split.others]])
        field_ends.sort(kind="stable")  # They are nearly in order, so this is far quicker than `isin`.
        if (field_ends.take(field_ends.searchsorted(ends), mode="clip") != ends).any():
            raise problems.damaged("an event runs past its line")
        for other in split.others:
            headers[bisect_left(ends, other.end)][other.tag] = wire.signed(other.value)
        self.advance(buffer.size)
        order = np.argsort(split.start, kind="stable")
        yield buffer, split._replace(start=split.start[order], end=split.end[order])

    def _pieces(self, line: Field, header: dict[int, int]) -> Iterator[tuple[wire.Buffer, EventSpans]]:
        """The line's events. Its own fields go into `header`."""
        at, size = line.start, PIECE_BYTES
        while at < line.end:
            buffer = wire.Buffer(wire.read_range(self.file, at, min(at + size, line.end)))
            last = at + size >= line.end
            split = split_line(buffer, last)
            if not split.consumed:
                if last:
                    raise problems.damaged("an event runs past its line")
                if size >= limits.VALUE_BYTES:
                    raise problems.over_limit(f"an event of more than {limits.VALUE_BYTES >> 20} MiB")
                size *= 2
                continue
            header.update((other.tag, wire.signed(other.value)) for other in split.others)
            if len(split.start):
                yield buffer, split
            self.advance(split.consumed)
            at, size = at + split.consumed, PIECE_BYTES
