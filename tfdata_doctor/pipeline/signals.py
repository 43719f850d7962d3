"""Quantities that change in steps over time, such as how many calls are running."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class Spans:
    start: Array
    end: Array

    @staticmethod
    def none() -> Spans:
        return Spans(np.empty(0, np.int64), np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: Array | slice) -> Spans:
        return Spans(self.start[chosen], self.end[chosen])

    def __add__(self, other: Spans) -> Spans:
        return Spans(np.concatenate([self.start, other.start]), np.concatenate([self.end, other.end]))

    @property
    def durations(self) -> Array:
        return np.asarray(self.end - self.start)

    def in_order(self) -> Spans:
        return self[np.argsort(self.start, kind="stable")]

    def touching(self, start: float, end: float) -> Spans:
        return self[(self.end > start) & (self.start < end)]

    def within(self, start: int, end: int) -> Spans:
        """Cut off at these times."""
        touching = self.touching(start, end)
        return Spans(touching.start.clip(start), touching.end.clip(None, end))

    def merged(self, gap: float = 0) -> Spans:
        """The union, in order. Spans no further apart than `gap` become one."""
        if not len(self):
            return self
        ordered = self.in_order()
        reach = np.maximum.accumulate(ordered.end)
        apart = ordered.start[1:] - reach[:-1] > gap
        return Spans(ordered.start[np.append(True, apart)], reach[np.append(apart, True)])

    def without(self, other: Spans) -> Spans:
        """The parts that `other` does not cover."""
        if not len(self) or not len(other):
            return self
        return combine(
            lambda mine, theirs: 1.0 * ((mine > 0) & (theirs == 0)), self.running(), other.running()
        ).nonzero()

    def running(self) -> Signal:
        """How many spans are open at each time."""
        times = np.concatenate([self.start, self.end])
        order = np.argsort(times, kind="stable")
        return _tidy(times[order], np.cumsum(np.where(order < len(self), 1.0, -1.0)))


class Signal(NamedTuple):
    """`values[i]` holds from `times[i]` to `times[i + 1]`. Outside the times, the signal is 0."""

    times: Array
    values: Array

    def at(self, times: Array) -> Array:
        return np.asarray(np.append(0.0, self.values)[np.searchsorted(self.times, times, "right")])

    def integral(self) -> float:
        return float((np.diff(self.times) * self.values[:-1]).sum())

    def integrals(self, spans: Spans) -> Array:
        if not len(self.times):
            return np.zeros(len(spans))
        so_far = np.append(0.0, np.cumsum(np.diff(self.times) * self.values[:-1]))
        return np.asarray(
            np.interp(spans.end, self.times, so_far) - np.interp(spans.start, self.times, so_far)
        )

    def nonzero(self) -> Spans:
        return Spans(self.times[:-1], self.times[1:])[self.values[:-1] > 0].merged()


def combine(function: Callable[..., Array], *signals: Signal) -> Signal:
    """Apply `function` at every instant. It must give 0 where all the signals are 0."""
    times = np.sort(np.concatenate([signal.times for signal in signals]), kind="stable")
    return _tidy(times, function(*(_spread(signal, times) for signal in signals)))


def _spread(signal: Signal, times: Array) -> Array:
    """`signal.at(times)` for ordered times that include its own, with far fewer searches."""
    lengths = np.diff(np.searchsorted(times, signal.times), prepend=0, append=len(times))
    return np.repeat(np.append(0.0, signal.values), lengths)


def total(signals: list[Signal]) -> Signal:
    if len(signals) <= 1:
        return signals[0] if signals else Spans.none().running()
    half = len(signals) // 2
    return combine(np.add, total(signals[:half]), total(signals[half:]))


def _tidy(times: Array, values: Array) -> Signal:
    if not len(times):
        return Signal(times, values)
    last_at_its_time = np.append(times[1:] != times[:-1], True)
    times, values = times[last_at_its_time], values[last_at_its_time]
    changes = np.append(values[0] != 0, values[1:] != values[:-1])
    return Signal(times[changes], values[changes])
