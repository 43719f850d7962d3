"""Read Chrome trace JSON, as TensorFlow wrote it up to 2.10 and as trace viewers export it."""

import codecs
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, Raw

from tfdata_doctor.trace import devices, limits, problems, table
from tfdata_doctor.trace.table import NO_TEXT, Array, Events, Stats, Trace, TraceBuilder
from tfdata_doctor.trace.xplane import wire

EVENT_CAPS = (1_000_000, 5_000_000)  # TensorFlow keeps the earliest events up to a cap, and says nothing.
LATEST_US = 4e15  # As nanoseconds, more would not fit in 64 bits.
BATCH_EVENTS = 2048  # Their objects stay in the CPU's cache.
_NOT_SAMPLED = table.UNUSED_STATS | {table.ID, table.PARENT_ID, table.DATASET}
_Scalar = str | int | float | bool | None


class _Arguments(msgspec.Struct, gc=False, frozen=True):
    long_name: _Scalar = None
    name: _Scalar = None
    id: _Scalar = None
    parent_id: _Scalar = None


class _Event(msgspec.Struct, gc=False):
    ph: _Scalar = None
    name: _Scalar = None
    pid: _Scalar = None
    tid: _Scalar = None
    ts: float = math.nan
    dur: float = 0.0
    args: _Arguments | None = None


class _Document(msgspec.Struct, rename="camel"):
    trace_events: list[Raw] | None = None
    device_properties: Any = UNSET  # Only PyTorch writes these two.
    distributed_info: Any = UNSET


class ChromeReader:
    """Each event is decoded only as far as its columns need, and in full if its stats are sampled."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._entries = _entries(pieces)
        self._builder = TraceBuilder()
        self._threads = table.Texts()
        self._devices: dict[str, str] = {}  # names by pid
        self._titles: dict[str, str] = {}  # of the threads
        self._unreadable = 0

    def read(self) -> Trace:
        builder, whole = self._builder, self._whole_events()
        batches = [self._columns(batch) for batch in iter(lambda: list(islice(whole, BATCH_EVENTS)), [])]
        if len(self._threads.values) > limits.THREADS:
            raise problems.over_limit(f"more than {limits.THREADS:,} threads")
        if batches:
            self._add(*map(np.concatenate, zip(*batches, strict=True)))
        if self._unreadable:
            builder.warnings.append(f"{self._unreadable:,} entries that are not trace events were left out.")
        if builder.recorded in EVENT_CAPS:
            builder.warnings.append(
                f"TensorFlow cut this trace at {builder.recorded:,} events, so the end of the capture is "
                "missing. Use the .xplane.pb file, or capture fewer steps."
            )
        return builder.finish()

    def _whole_events(self) -> Iterator[tuple[int, _Event]]:
        """Each with its place among the entries. A `B` and its `E` become one, in the `E`'s place."""
        decode, blank = msgspec.json.Decoder(_Event, strict=False).decode, _Arguments()
        begun: defaultdict[object, list[Raw]] = defaultdict(list)
        for place, entry in enumerate(self._entries):
            try:
                event = decode(entry)
                if event.ph != "X":
                    if event.ph == "B":
                        begun[event.pid, event.tid].append(entry)
                    elif event.name == "process_name" and event.args and "/device:" in str(event.args.name):
                        self._devices[str(event.pid)] = str(event.args.name)
                    elif event.name == "thread_name" and event.args:
                        self._titles[f"{event.pid} {event.tid}"] = str(event.args.name)
                    if event.ph != "E" or not begun[event.pid, event.tid]:
                        continue
                    self._entries[place] = _joined(begun[event.pid, event.tid].pop(), entry)
                    event = decode(self._entries[place])
                if event.name is None or not (abs(event.ts) < LATEST_US > abs(event.dur)):
                    raise ValueError("an event needs a name and a time")
            except (msgspec.DecodeError, ValueError, KeyError, RecursionError):
                self._unreadable += 1
            else:
                event.args = event.args or blank
                yield place, event

    def _columns(self, batch: list[tuple[int, Any]]) -> list[Array]:
        places, events = zip(*batch, strict=True)
        names, texts = self._builder.names, self._builder.texts
        self._builder.recorded += len(events)
        start = np.rint(np.array([event.ts for event in events]) * 1000).astype(np.int64)
        return [
            np.array(places),
            _coded(
                map(attrgetter("pid", "tid"), events), lambda key: self._threads.code("{} {}".format(*key))
            ),
            _coded([event.args.long_name or event.name for event in events], lambda n: names.code(str(n))),
            start,
            start + np.rint(np.array([event.dur for event in events]) * 1000).astype(np.int64),
            _coded([event.args.id for event in events], _id),
            _coded([event.args.parent_id for event in events], _id),
            _coded([e.args.name for e in events], lambda n: NO_TEXT if n is None else texts.code(str(n))),
        ]

    def _add(self, place: Array, thread: Array, *columns: Array) -> None:
        name, dataset = columns[0], columns[-1]
        noise = np.array([table.is_noise(name) for name in self._builder.names.values])
        on_device = np.array([key.rpartition(" ")[0] in self._devices for key in self._threads.values])
        kept = np.flatnonzero(~noise[name] & ~on_device[thread])
        self._add_devices(thread, *columns[:3])
        seen = np.zeros(len(name), np.int64)
        seen[kept] = table.ranks(name[kept], dataset[kept])[0] + 1
        sampled = (seen <= table.SAMPLES_PER_NAME) | (seen % table.SAMPLES_PER_NAME == 0)
        kept = kept[np.argsort(thread[kept], kind="stable")]
        for key, rows in enumerate(np.split(kept, np.flatnonzero(np.diff(thread[kept])) + 1)):
            chosen = np.flatnonzero(sampled[rows])
            stats = self._stats(chosen.tolist(), place[rows[chosen]].tolist())
            self._builder.add(key, Events(*(column[rows] for column in columns)), stats)

    def _add_devices(self, thread: Array, name: Array, start: Array, end: Array) -> None:
        activity = np.array([devices.activity_of(name) for name in self._builder.names.values], np.int8)
        for process, plane in self._devices.items():
            if devices.is_device(plane):
                wanted = [
                    key.rpartition(" ")[0] == process and devices.holds_work(plane, self._titles.get(key, ""))
                    for key in self._threads.values
                ]
                rows = np.flatnonzero(np.array(wanted)[thread])
                self._builder.devices[plane] = [
                    devices.DeviceEvents(activity[name[rows]], start[rows], end[rows])
                ]

    def _stats(self, rows: list[int], places: list[int]) -> Stats:
        code, found = self._builder.texts.code, []
        for row, place in zip(rows, places, strict=True):
            for key, value in (json.loads(bytes(self._entries[place])).get("args") or {}).items():
                if key not in _NOT_SAMPLED:
                    number = _number(value)
                    text = str(value).lower() if isinstance(value, bool) else str(value)
                    found.append((row, code(key), number, code(text) if math.isnan(number) else NO_TEXT))
        at, keys, numbers, texts = np.array(found, float).reshape(-1, 4).T
        return Stats(at.astype(np.int64), keys.astype(np.int32), numbers, texts.astype(np.int32))


def _entries(pieces: Iterator[bytes]) -> list[Raw]:
    """The text of each entry in the list of events, as a view of the file's one copy in UTF-8."""
    first, text = next(pieces, b""), bytearray()
    try:
        for piece in codecs.iterdecode(chain([first], pieces), json.detect_encoding(first), "replace"):
            text += piece.encode()
        document = _parsed(text)
    except RecursionError as error:
        raise problems.over_limit(f"JSON nested more than {limits.JSON_NESTING} deep") from error
    except (msgspec.DecodeError, ValueError) as error:
        cut = "truncated" in str(error.__context__)
        raise problems.cut_short() if cut else problems.damaged("it is not a valid Chrome trace") from error
    if isinstance(document, list):
        return document
    if document.device_properties is not UNSET or document.distributed_info is not UNSET:
        raise problems.from_pytorch()
    if document.trace_events is None:
        raise problems.UnusableTraceError(
            "this JSON has no traceEvents, so it is not a trace. Give the profiler's logdir instead."
        )
    return document.trace_events


def _parsed(text: bytearray) -> list[Raw] | _Document:
    decoder: msgspec.json.Decoder[list[Raw] | _Document] = msgspec.json.Decoder(list[Raw] | _Document)
    try:
        return decoder.decode(text)
    except msgspec.DecodeError as error:
        if "truncated" in str(error):  # The format lets a bare array end unclosed.
            return decoder.decode(text.rstrip(b", \t\r\n") + b"]")
        # Trace viewers also accept NaN, control characters and a comma after the last event.
        events, bracket, rest = text.rpartition(b"]")
        value = json.loads(events.rstrip(b", \t\r\n") + bracket + rest, strict=False, parse_constant=str)
        return decoder.decode(json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"))


def _joined(begin: Raw, end: Raw) -> Raw:
    first, last = msgspec.json.decode(begin), msgspec.json.decode(end)
    arguments = (first.get("args") or {}) | (last.get("args") or {})
    return Raw(
        msgspec.json.encode(first | {"dur": float(last["ts"]) - float(first["ts"]), "args": arguments})
    )


def _coded(values: Iterable[Any], code: Callable[[Any], int]) -> Array:
    """Few of the values differ, so each is converted once."""
    values = list(values)
    codes = {value: code(value) for value in dict.fromkeys(values)}
    return np.fromiter(map(codes.__getitem__, values), np.int64, len(values))


def _id(value: Any) -> int:
    try:
        return wire.signed(int(value or 0))
    except (ValueError, OverflowError):
        return 0


def _number(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan
