"""Read Chrome trace JSON, as TensorFlow wrote it up to 2.10 and as trace viewers export it."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from tfdata_doctor.trace import json_stream, limits, problems, table
from tfdata_doctor.trace.table import NO_TEXT, Events, Stats, Trace, TraceBuilder
from tfdata_doctor.trace.xplane import wire

EVENT_CAPS = (1_000_000, 5_000_000)  # TensorFlow keeps the earliest events up to a cap, and says nothing.
LATEST_US = 4e15  # As nanoseconds, more would not fit in 64 bits.
_NOT_SAMPLED = table.UNUSED_STATS | {table.ID, table.PARENT_ID, table.DATASET}


class _Thread:
    def __init__(self) -> None:
        self.events = array("q")  # rows of the Events columns
        self.stats = array("d")  # rows of the Stats columns
        self.open: list[dict[str, Any]] = []  # `B` events that wait for their `E`

    def columns(self) -> tuple[Events, Stats]:
        row, key, number, text = np.array(self.stats, float).reshape(-1, 4).T
        stats = Stats(row.astype(np.int64), key.astype(np.int32), number, text.astype(np.int32))
        return Events(*np.frombuffer(self.events, np.int64).reshape(-1, 6).T), stats


class ChromeReader:
    def __init__(self, file: BinaryIO, advance: Callable[[int], None] = lambda count: None) -> None:
        self._stream = json_stream.EventStream(json_stream.text_pieces(file, advance))
        self._builder = TraceBuilder()
        self._threads: defaultdict[tuple[str, str], _Thread] = defaultdict(_Thread)
        self._devices: set[str] = set()
        self._seen: Counter[tuple[int, int]] = Counter()
        self._unreadable = 0

    def read(self) -> Trace:
        for event in self._stream:
            try:
                self._take(event)
            except (TypeError, ValueError, KeyError, AttributeError, OverflowError, RecursionError):
                self._unreadable += 1
        builder = self._builder
        if self._stream.from_pytorch:
            raise problems.from_pytorch()
        if self._unreadable:
            builder.warnings.append(f"{self._unreadable:,} entries that are not trace events were left out.")
        if builder.recorded in EVENT_CAPS:
            builder.warnings.append(
                f"TensorFlow cut this trace at {builder.recorded:,} events, so the end of the capture is "
                "missing. Use the .xplane.pb file, or capture fewer steps."
            )
        for key in list(self._threads):
            thread = self._threads.pop(key)
            if key[0] not in self._devices and thread.events:
                builder.add(key, *thread.columns())
        return builder.finish()

    def _take(self, event: dict[str, Any]) -> None:
        phase = event.get("ph")
        if phase == "M":
            if event.get("name") == "process_name" and "/device:" in event["args"]["name"]:
                self._devices.add(str(event.get("pid")))
            return
        if phase not in ("X", "B", "E"):
            return
        self._builder.recorded += phase != "E"
        process = str(event.get("pid"))
        if process in self._devices:
            return
        thread = self._threads[process, str(event.get("tid"))]
        if len(self._threads) > limits.THREADS:
            raise problems.over_limit(f"more than {limits.THREADS:,} threads")
        if phase == "X":
            start = _nanoseconds(event["ts"])
            self._add(
                thread, event["name"], (start, start + _nanoseconds(event.get("dur", 0))), event.get("args")
            )
        elif phase == "B":
            thread.open.append(event)
        elif thread.open:
            begin = thread.open.pop()
            arguments = {**(begin.get("args") or {}), **(event.get("args") or {})}
            self._add(
                thread, begin["name"], (_nanoseconds(begin["ts"]), _nanoseconds(event["ts"])), arguments
            )

    def _add(
        self, thread: _Thread, name: str, span: tuple[int, int], arguments: dict[str, Any] | None
    ) -> None:
        arguments = arguments or {}
        name = str(arguments.get("long_name", name))
        code, texts = self._builder.names.code(name), self._builder.texts
        if table.is_noise(name):
            return
        dataset = texts.code(str(arguments[table.DATASET])) if table.DATASET in arguments else NO_TEXT
        row = len(thread.events) // 6
        thread.events.extend(
            (code, *span, _id(arguments.get(table.ID)), _id(arguments.get(table.PARENT_ID)), dataset)
        )
        seen = self._seen[code, dataset] = self._seen[code, dataset] + 1
        if seen > table.SAMPLES_PER_NAME and seen % table.SAMPLES_PER_NAME:
            return
        for key, value in arguments.items():
            if key not in _NOT_SAMPLED:
                number = _number(value)
                text = texts.code(_text(value)) if math.isnan(number) else NO_TEXT
                thread.stats.extend((row, texts.code(key), number, text))


def _nanoseconds(microseconds: Any) -> int:
    value = float(microseconds)
    if not abs(value) < LATEST_US:
        raise ValueError("impossible time")
    return round(value * 1000)


def _id(value: Any) -> int:
    try:
        return wire.signed(int(value or 0))
    except (TypeError, ValueError, OverflowError):
        return 0


def _number(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
