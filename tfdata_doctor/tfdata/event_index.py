"""What each event of a trace is, and which events enclose which."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum, auto
from functools import cached_property, reduce

import numpy as np

from tfdata_doctor import ops
from tfdata_doctor.pipeline.signals import Spans, ranges
from tfdata_doctor.tfdata import names
from tfdata_doctor.trace.table import NO_TEXT, Array, Trace

NONE = -1
MOST_STATS = 4000  # Enough to know a stage's settings.
_OP = re.compile(r"[^\s:]+:([A-Za-z_]\w*)")
_CONSUMER = re.compile(r"(IteratorGetNext(AsOptional)?(Op)?|ToSingleElementOp)::DoCompute")


class Is(IntEnum):
    OTHER = 0
    ITERATOR = auto()
    CONSUMER_CALL = auto()
    FUNCTION_CALL = auto()
    EXECUTOR = auto()
    OP = auto()
    PYTHON_ENTRY = auto()  # Python calling into TensorFlow, with the GIL released
    NEW_ROOT = auto()
    FILE_OPEN = auto()


def _classify(name: str) -> Is:
    if names.is_iterator(name):
        return Is.ITERATOR
    if _CONSUMER.fullmatch(name):
        return Is.CONSUMER_CALL
    if name.startswith("InstantiatedCapturedFunction::"):
        return Is.FUNCTION_CALL
    if name in ("ExecutorState::Process", "ExecutorDoneCallback"):
        return Is.EXECUTOR
    if name.startswith(("TFE_Py_FastPathExecute", "TFE_Py_Execute")):
        return Is.PYTHON_ENTRY
    if name == "MakeIterator::RootDataset":
        return Is.NEW_ROOT
    if name.endswith("::SetupStreamsLocked"):
        return Is.FILE_OPEN
    return Is.OP if _OP.fullmatch(name) else Is.OTHER


def op_type(name: str) -> str:
    """As in the user's graph: oneDNN renames the ops that it takes over."""
    return name.rpartition(":")[2].removeprefix("_MklNative").removeprefix("_Mkl")


class EventIndex:
    """Looks events up by what they are. Rows are indices into the trace's columns."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.events = trace.events
        self.what: Array = np.array([_classify(name) for name in trace.names], np.int8)[trace.events.name]

    def rows(self, *kinds: Is) -> Array:
        return np.flatnonzero(reduce(np.logical_or, (self.what == int(kind) for kind in kinds)))

    def named(self, matches: Callable[[str], bool]) -> Array:
        wanted = np.array([matches(name) for name in self.trace.names], bool)
        return np.flatnonzero(wanted[self.events.name]) if wanted.any() else np.empty(0, np.int64)

    def spans(self, rows: Array) -> Spans:
        return Spans(self.events.start[rows], self.events.end[rows])

    @cached_property
    def capture_ns(self) -> int:
        return int(self.events.end.max(initial=0))

    @cached_property
    def new_iterators(self) -> Array:
        """The rows in which a stage's iterator is made."""
        return self.named(lambda name: name.startswith("MakeIterator::"))

    @cached_property
    def python_calls(self) -> Array:
        return self.named(lambda name: op_type(name).startswith(ops.PYTHON))

    def nesting(self, rows: Array) -> Array:
        """For each of `rows`, the position in `rows` of the nearest one that encloses it, or NONE."""
        thread, end = self.trace.thread[rows], self.events.end[rows]
        parent = np.arange(-1, len(rows) - 1, dtype=np.int32)
        parent[1:][thread[1:] != thread[:-1]] = NONE
        # Start from the previous event, and jump to its candidate until one ends late enough.
        open_ = np.flatnonzero((parent != NONE) & (end[parent] < end))
        while len(open_):
            parent[open_] = parent[parent[open_]]
            open_ = open_[(parent[open_] != NONE) & (end[parent[open_]] < end[open_])]
        return parent

    def preceding(self, rows: Array, among: Array) -> Array:
        """For each of `rows`, the position in `among` of the last one that began before it on its thread."""
        if not len(among):
            return np.full(len(rows), NONE)
        found = np.searchsorted(among, rows) - 1
        return np.where(
            (found >= 0) & (self.trace.thread[among[found]] == self.trace.thread[rows]), found, NONE
        )

    def enclosing(self, rows: Array, among: Array) -> Array:
        """For each of `rows`, the position in `among` of the nearest one that encloses it, or NONE."""
        found, nesting = self.preceding(rows, among), None
        open_ = np.flatnonzero(found != NONE)
        while len(open_ := open_[self.events.end[among[found[open_]]] < self.events.end[rows[open_]]]):
            nesting = self.nesting(among) if nesting is None else nesting
            found[open_] = nesting[found[open_]]
            open_ = open_[found[open_] != NONE]
        return found

    @cached_property
    def _stats_by_row(self) -> tuple[Array, Array, Array]:
        """The stats in the order of their events, those events' rows, and whether each event has any."""
        order, sampled = np.argsort(self.trace.stats.row, kind="stable"), np.zeros(len(self.what), bool)
        sampled[self.trace.stats.row] = True
        return order, self.trace.stats.row[order], sampled

    def stats_of(self, rows: Array) -> dict[str, list[float | str]]:
        """The sampled stats of these events, by name."""
        return self.stats_of_each([rows], MOST_STATS)[0]

    def stats_of_each(self, groups: list[Array], most: int) -> list[dict[str, list[float | str]]]:
        """For each group of events, about `most` stats, from events that are evenly spread."""
        stats, texts = self.trace.stats, self.trace.texts
        order, stat_rows, sampled = self._stats_by_row
        groups = [rows[sampled[rows]] for rows in groups]
        rows, sizes = np.concatenate(groups), np.array(list(map(len, groups)))
        group, rank = np.arange(len(groups)).repeat(sizes), ranges(np.zeros_like(sizes), sizes)
        first, after = stat_rows.searchsorted(rows), stat_rows.searchsorted(rows, "right")
        taken = rank % (np.bincount(group, after - first).astype(int) // most + 1)[group] == 0
        chosen = order[ranges(first[taken], after[taken])]
        owners = group[taken].repeat((after - first)[taken])
        found: list[dict[str, list[float | str]]] = [defaultdict(list) for _ in groups]
        columns = (owners, stats.key[chosen], stats.number[chosen], stats.text[chosen])
        for owner, key, number, text in zip(*(column.tolist() for column in columns), strict=True):
            if text != NO_TEXT or math.isfinite(number):
                found[owner][texts[key]].append(number if text == NO_TEXT else texts[text])
        return found

    def with_stat(self, *keys: str) -> Array:
        """Every event whose name was seen with one of these stats."""
        stats, texts = self.trace.stats, self.trace.texts
        codes = [texts.index(key) for key in keys if key in texts]
        marked = np.zeros(len(self.trace.names), bool)
        marked[self.events.name[stats.row[np.isin(stats.key, codes)]]] = True
        return np.flatnonzero(marked[self.events.name])


def contains(ordered: Array, values: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(values), bool)
    return np.asarray(ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] == values)


def grouped(keys: Array, values: Array) -> dict[int, Array]:
    """`values` split by their key, each part in its original order."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    firsts = np.flatnonzero(np.append(len(keys) > 0, ordered[1:] != ordered[:-1]))
    return dict(zip(ordered[firsts].tolist(), np.split(values[order], firsts[1:]), strict=False))
