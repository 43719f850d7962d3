"""One host's events as NumPy columns, and the builder that both readers fill."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tfdata_doctor.trace import limits, problems
from tfdata_doctor.trace.devices import DeviceEvents

Array = npt.NDArray[Any]

NO_TEXT = -1
# Stats that have a column of their own, because the tree needs them on every event.
ID, PARENT_ID, DATASET = "id", "parent_id", "name"
# The others describe settings that seldom change, so a sample of events is enough.
SAMPLES_PER_NAME = 32
UNUSED_STATS = frozenset({"_p", "_pt", "_c", "_ct", "iter_num", "group_id", "is_eager", "long_name"})


def is_noise(name: str) -> bool:
    """Events that no analysis reads. They are about half of a trace."""
    return name.startswith(("ThreadpoolListener", "$")) or name.endswith(
        ("Consume", "Produce", "FunctionRun")
    )


class Texts:
    """Gives each distinct string a small integer."""

    def __init__(self) -> None:
        self.values: list[str] = []
        self._codes: dict[str, int] = {}

    def code(self, text: str) -> int:
        code = self._codes.setdefault(text, len(self.values))
        if code == len(self.values):
            self.values.append(text)
        return code


@dataclass
class Events:
    name: Array  # int32 into Trace.names
    start: Array  # int64 ns
    end: Array
    id: Array  # int64, modulo 2^64; 0 if absent
    parent_id: Array
    dataset: Array  # int32 into Trace.texts, or NO_TEXT


@dataclass
class Stats:
    row: Array  # into Events
    key: Array  # into Trace.texts
    number: Array  # NaN for text
    text: Array  # into Trace.texts, or NO_TEXT


class Trace(NamedTuple):
    """Events are sorted by thread, then start, with an event ahead of those that it encloses."""

    events: Events
    thread: Array
    stats: Stats
    names: list[str]  # noise included
    texts: list[str]
    recorded: int  # events in the file, noise included
    host_tracer_level: int | None
    warnings: tuple[str, ...]
    devices: tuple[DeviceEvents, ...] = ()  # one for each accelerator, even if it has no events


@dataclass
class TraceBuilder:
    names: Texts = field(default_factory=Texts)
    texts: Texts = field(default_factory=Texts)
    recorded: int = 0
    host_tracer_level: int | None = None
    warnings: list[str] = field(default_factory=list)
    devices: dict[str, list[DeviceEvents]] = field(default_factory=dict)
    _pieces: dict[object, list[tuple[Events, Stats]]] = field(default_factory=dict)

    def add(self, thread: object, events: Events, stats: Stats) -> None:
        if len(events.name):
            self._pieces.setdefault(thread, []).append((events, stats))
        if len(self._pieces) > limits.THREADS:
            raise problems.over_limit(f"more than {limits.THREADS:,} threads")

    def finish(self) -> Trace:
        starts = [np.sort(events.start[::64]) for pieces in self._pieces.values() for events, _ in pieces]
        middle = int(np.median([some[len(some) // 2] for some in starts])) if starts else 0
        total = sum(len(events.name) for pieces in self._pieces.values() for events, _ in pieces)
        # Filled a few threads at a time, while their pieces are freed, so that no event is held twice.
        table = Events(*(np.empty(total, kind) for kind in _EVENT_TYPES))
        thread, all_stats, used = np.empty(total, np.int32), [no_stats()], 0
        for batch in self._batches():
            count, stats = _move_sorted(batch, table, thread, used, middle)
            all_stats.append(stats)
            used += count
        if used < total:
            self.warnings.append(f"{total - used:,} events with impossible times were left out.")
        table = Events(*(column[:used] for column in _columns(table)))
        origin = int(table.start.min()) if used else 0
        table.start -= origin
        table.end -= origin
        return Trace(
            table,
            thread[:used],
            _joined(all_stats),
            self.names.values,
            self.texts.values,
            self.recorded,
            self.host_tracer_level,
            tuple(self.warnings),
            tuple(_device(self.devices.pop(name), origin) for name in list(self.devices)),
        )

    def _batches(self) -> Iterator[list[tuple[int, Events, Stats]]]:
        """A long thread's pieces, or those of many short threads: each call of NumPy has its price."""
        batch, size = list[tuple[int, Events, Stats]](), 0
        for index, key in enumerate(list(self._pieces)):
            count = sum(len(events.name) for events, _ in self._pieces[key])
            if batch and size + count > _BATCH_EVENTS:
                yield batch
                batch, size = [], 0
            batch += [(index, *piece) for piece in self._pieces.pop(key)]
            size += count
        yield from [batch] if batch else ()


_BATCH_EVENTS = 20_000
_EVENT_TYPES = (np.int32, np.int64, np.int64, np.int64, np.int64, np.int32)


def parts(events: Events, stats: Stats, cuts: Array) -> Iterator[tuple[Events, Stats]]:
    """The rows from each cut to the next."""
    order = np.argsort(stats.row, kind="stable")
    rows, *rest = (column[order] for column in _columns(stats))
    for (start, first), (stop, last) in pairwise(
        zip(cuts.tolist(), rows.searchsorted(cuts).tolist(), strict=True)
    ):
        part = Stats(rows[first:last] - start, *(column[first:last] for column in rest))
        yield Events(*(column[start:stop] for column in _columns(events))), part


def _device(pieces: list[DeviceEvents], origin: int) -> DeviceEvents:
    nothing = DeviceEvents(np.empty(0, np.int8), np.empty(0, np.int64), np.empty(0, np.int64))
    activity, start, end = map(np.concatenate, zip(nothing, *pieces, strict=True))
    start -= origin
    end -= origin
    possible = (start < end) & (start > -limits.CAPTURE_NS) & (end < limits.CAPTURE_NS)
    if possible.all():
        return DeviceEvents(activity, start, end)
    return DeviceEvents(activity[possible], start[possible], end[possible])


def ranks(name: Array, dataset: Array) -> tuple[Array, Array]:
    """Each event's place among those of its name and dataset, and how many those are."""
    group = name.astype(np.int64) << 32 | (dataset + 1)
    order = np.argsort(group, kind="stable")
    _, first, counts = np.unique(group[order], return_index=True, return_counts=True)
    rank, count = np.empty((2, len(order)), np.int64)
    rank[order], count[order] = np.arange(len(order)) - np.repeat(first, counts), np.repeat(counts, counts)
    return rank, count


def no_stats() -> Stats:
    return Stats(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0), np.empty(0, np.int32))


def _columns(table: Events | Stats) -> list[Array]:
    return list(vars(table).values())


def _joined(pieces: Iterable[Stats]) -> Stats:
    return Stats(*map(np.concatenate, zip(*map(_columns, pieces), strict=True)))


def _move_sorted(
    pieces: list[tuple[int, Events, Stats]], table: Events, thread: Array, at: int, middle: int
) -> tuple[int, Stats]:
    """Move some threads' events into `table` from row `at`. Return their number, and their stats."""
    stop, all_stats = at, []
    pieces.reverse()
    while pieces:
        index, events, stats = pieces.pop()
        stats.row += stop - at
        all_stats.append(stats)
        for target, column in zip((thread, *_columns(table)), (index, *_columns(events)), strict=True):
            target[stop : stop + len(events.name)] = column
        stop += len(events.name)
    start, end, threads = table.start[at:stop], table.end[at:stop], thread[at:stop]
    order = np.argsort(start, kind="stable") if threads[0] == threads[-1] else np.lexsort((start, threads))
    if (np.diff(start[order]) == 0).any():
        order = order[np.lexsort((-end[order], start[order], threads))]
    earliest, latest = float(middle - limits.CAPTURE_NS), float(middle + limits.CAPTURE_NS)
    order = order[((start <= end) & (start > earliest) & (end < latest))[order]]
    for column in (thread, *_columns(table)):
        column[at : at + len(order)] = column[at:stop][order]
    new_row = np.full(stop - at, -1)
    new_row[order] = np.arange(at, at + len(order))
    stats = _joined(all_stats)
    stats.row = new_row[stats.row]
    return len(order), Stats(*(column[stats.row >= 0] for column in _columns(stats)))
