"""Quantities that change in steps over time, such as how many calls are running."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
FOREVER = 2**62


@dataclass(frozen=True)
class Spans:
    start: Array
    end: Array

    @staticmethod
    def none() -> Spans:
        return _NO_SPANS

    @staticmethod
    def joined(parts: Sequence[Spans]) -> Spans:
        parts = parts or [Spans.none()]
        return Spans(np.concatenate([one.start for one in parts]), np.concatenate([one.end for one in parts]))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: Array | slice) -> Spans:
        return Spans(self.start[chosen], self.end[chosen])

    def __add__(self, other: Spans) -> Spans:
        return Spans.joined([self, other])

    @property
    def durations(self) -> Array:
        return np.asarray(self.end - self.start)

    def in_order(self) -> Spans:
        return (
            self if (self.start[1:] >= self.start[:-1]).all() else self[np.argsort(self.start, kind="stable")]
        )

    def touching(self, start: float, end: float) -> Spans:
        return self[(self.end > start) & (self.start < end)]

    def within(self, start: int, end: int) -> Spans:
        """Cut off at these times. They must be a union, in order."""
        touching = self[self.end.searchsorted(start, "right") : self.start.searchsorted(end)]
        return Spans(touching.start.clip(start), touching.end.clip(None, end))

    def merged(self, gap: float = 0) -> Spans:
        """The union, in order. Spans no further apart than `gap` become one."""
        if not len(self):
            return self
        ordered = self.in_order()
        reach = np.maximum.accumulate(ordered.end)
        apart = ordered.start[1:] - reach[:-1] > gap
        if apart.all():
            return ordered
        return Spans(ordered.start[np.append(True, apart)], reach[np.append(apart, True)])

    def without(self, other: Spans) -> Spans:
        """The parts of the union that `other` does not cover."""
        if not len(self) or not len(other):
            return self
        mine, covers = self.merged(), other.merged()
        first, after = covers.end.searchsorted(mine.start, "right"), covers.start.searchsorted(mine.end)
        # Gap `n` lies before cover `n`.
        gaps, counts = ranges(first, np.maximum(after, first) + 1), np.maximum(after - first, 0) + 1
        start, end = mine.start.repeat(counts), mine.end.repeat(counts)
        start = np.where(gaps > 0, np.maximum(start, covers.end[gaps - 1]), start)
        end = np.where(gaps < len(covers), np.minimum(end, covers.start.take(gaps, mode="clip")), end)
        return Spans(start, end)[start < end]

    def running(self) -> Signal:
        """How many spans are open at each time."""
        if not len(self):
            return Signal(self.start, np.empty(0))
        times = np.concatenate([self.start, self.end])
        order = np.argsort(times, kind="stable")
        return _tidy(times[order], np.cumsum(np.where(order < len(self), 1.0, -1.0)))


_NO_SPANS = Spans(np.empty(0, np.int64), np.empty(0, np.int64))


class Signal(NamedTuple):
    """`values[i]` holds from `times[i]` to `times[i + 1]`. Outside the times, the signal is 0."""

    times: Array
    values: Array

    def at(self, times: Array) -> Array:
        if not len(self.times):
            return np.zeros(len(times))
        return np.asarray(self.values[self.times.searchsorted(times, "right") - 1])  # The last value is 0.

    def integral(self) -> float:
        return float(((self.times[1:] - self.times[:-1]) * self.values[:-1]).sum())

    def integrals(self, spans: Spans) -> Array:
        if not len(self.times):
            return np.zeros(len(spans))
        so_far = np.append(0.0, np.cumsum(np.diff(self.times) * self.values[:-1]))
        return np.asarray(
            np.interp(spans.end, self.times, so_far) - np.interp(spans.start, self.times, so_far)
        )

    def nonzero(self) -> Spans:
        return Spans(self.times[:-1], self.times[1:])[self.values[:-1] > 0].merged()


_NOTHING = Signal(np.empty(0, np.int64), np.empty(0))


def combine(function: Callable[..., Array], *signals: Signal) -> Signal:
    """Apply `function` at every instant. It must give 0 where all the signals are 0."""
    times = np.sort(np.concatenate([signal.times for signal in signals]), kind="stable")
    return _tidy(times, function(*(_spread(signal, times) for signal in signals)))


def _spread(signal: Signal, times: Array) -> Array:
    """`signal.at(times)` for ordered times that include its own, with far fewer searches."""
    edges = np.concatenate(([0], times.searchsorted(signal.times), [len(times)]))
    return np.concatenate(([0.0], signal.values)).repeat(edges[1:] - edges[:-1])


def total(signals: list[Signal]) -> Signal:
    if len(signals) <= 1:
        return signals[0] if signals else _NOTHING
    half = len(signals) // 2
    return combine(np.add, total(signals[:half]), total(signals[half:]))


def count(signals: list[Signal]) -> Signal:
    """The total of signals in whole numbers, whose changes can be added up without error."""
    if len(signals) <= 1:
        return total(signals)
    return _added_up(*map(np.concatenate, zip(*signals, strict=True)))


def overlaid(signal: Signal, period: int) -> Signal:
    """The total of its stretches of this length. It is in whole numbers, and 0 at the end of each."""
    return _added_up(signal.times % period, signal.values)


def _added_up(times: Array, values: Array) -> Signal:
    order = np.argsort(times, kind="stable")
    return _tidy(times[order], np.diff(values, prepend=0.0)[order].cumsum())  # Each signal ends at 0.


def product(long: Signal, short: Signal, period: int = FOREVER) -> Signal:
    """`long` starts anew in every `period`. It is looked at only where `short` is not 0."""
    on = np.flatnonzero(short.values[:-1])
    shift = short.times[on] // period * period
    first, after = (long.times.searchsorted(short.times[edge] - shift) for edge in (on, on + 1))
    inside = long.times[ranges(first, after)] + shift.repeat(after - first)
    times = np.sort(np.concatenate([short.times, inside]), kind="stable")
    return _tidy(times, long.at(times % period) * _spread(short, times))


def ranges(starts: Array, stops: Array) -> Array:
    """The numbers from each start to before its stop, one range after another."""
    lengths = stops - starts
    ends = lengths.cumsum()
    return np.asarray(np.arange(ends[-1] if len(ends) else 0) + (stops - ends).repeat(lengths))


def _tidy(times: Array, values: Array) -> Signal:
    if not len(times):
        return Signal(times, values)
    last_at_its_time = np.concatenate((times[1:] != times[:-1], [True]))
    times, values = times[last_at_its_time], values[last_at_its_time]
    changes = np.concatenate(([values[0] != 0], values[1:] != values[:-1]))
    return Signal(times[changes], values[changes])
