"""Time a script's loop from its steps and epochs, and say when there is enough to compare."""

import itertools
import statistics
from bisect import bisect_right
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from tfdata_doctor.ops import ENDLESS

_WARM_UP_S = 1.0
_FEWEST_STEPS = 6
_WANTED_EPOCHS = 4  # Storage that throttles, and memory that fills, show only after a few.
_WORK_S = 150e-6  # A loop that spends less on each element only counts or collects them.


class Wanted(NamedTuple):
    least_s: float
    longest_s: float
    fewest_epochs: int  # 0: time steps only
    awaited_step_s: float | None = None  # Timing starts once steps are this fast: a cache is then full.


class Pace(NamedTuple):
    """All times are seconds per step of the training loop."""

    step_s: float  # within an epoch, once steady
    epochs: tuple[float, ...]  # each whole epoch after the first, with its start and its validation
    loops: dict[int, int | None]  # the steps in a pass of each loop that ran, by its number; training first
    source: str
    is_endless: bool
    reached: bool = True  # False: steps never became as fast as was awaited
    is_mid_epoch: bool = False  # The run was stopped before the first epoch had ended.


def speedup(before: Pace, after: Pace) -> float:
    """Over the same epochs if both ran some, and else over steps."""
    if count := min(len(before.epochs), len(after.epochs)):
        return statistics.fmean(before.epochs[:count]) / statistics.fmean(after.epochs[:count])
    return before.step_s / after.step_s


@dataclass(eq=False)
class TimedLoop:
    number: int  # Lines move when a script is patched, but its loops still start in the same order.
    source: str
    length: int | None  # the steps in a pass, if known
    steps: list[float] = field(default_factory=list)
    passes: list[float] = field(default_factory=list)  # when each began
    steps_before_pass: int = 0
    working_steps: int = 0

    @property
    def seconds(self) -> float:
        return self.steps[-1] - self.steps[0] if self.steps else 0.0

    @property
    def works(self) -> bool:
        return 2 * self.working_steps >= len(self.steps) > 1


class Stopwatch:
    def __init__(self, wanted: Wanted, clock: Callable[[], float]) -> None:
        self._wanted, self._clock = wanted, clock
        self._loops: dict[Hashable, TimedLoop] = {}
        self._fit: TimedLoop | None = None
        self._fast_since: float | None = None
        self._last_read = 0.0

    def begin_pass(self, place: Hashable, source: str, length: int | None, *, fit: bool = False) -> TimedLoop:
        loop = self._loops.setdefault(place, TimedLoop(len(self._loops), source, length))
        # An iterator that gave one element, or none, was no epoch.
        if not loop.passes or len(loop.steps) - loop.steps_before_pass > (0 if fit else 1):
            loop.passes.append(self._clock())
        loop.steps_before_pass = len(loop.steps)
        self._fit = loop if fit else self._fit
        return loop

    def step(self, loop: TimedLoop, worked_s: float = _WORK_S) -> None:
        """`worked_s` is what the script spent since it last read."""
        loop.steps.append(self.touch())
        loop.working_steps += worked_s >= _WORK_S

    def touch(self) -> float:
        self._last_read = self._clock()
        return self._last_read

    @property
    def training(self) -> TimedLoop | None:
        """A loop that does little with its elements may be one whose model runs in the background."""
        loops = [one for one in self._loops.values() if one.works or one.seconds > self._wanted.longest_s / 2]
        return self._fit or max(loops, key=lambda loop: (loop.works, loop.seconds), default=None)

    def has_enough(self) -> bool:
        loop, wanted, now = self.training, self._wanted, self._clock()
        if loop is None or len(loop.steps) < 2 or loop.steps[-1] < self._last_read:
            return False
        elapsed, epochs = now - loop.steps[1], len(self._ends(loop))  # The first step compiles.
        recent = len(loop.steps) - bisect_right(loop.steps, now - _WARM_UP_S)
        if wanted.awaited_step_s and self._fast_since is None:
            if recent * wanted.awaited_step_s > _WARM_UP_S:
                self._fast_since = now
            is_out_of_reach = not epochs and self._epoch_s(loop, elapsed) > wanted.longest_s
            return elapsed >= wanted.longest_s or (elapsed >= wanted.least_s and is_out_of_reach)
        if self._fast_since is not None:
            return now - self._fast_since >= wanted.least_s / 2
        if elapsed >= wanted.longest_s:
            return True
        if elapsed < wanted.least_s or len(loop.steps) < _FEWEST_STEPS:
            return False
        if epochs >= _WANTED_EPOCHS or not wanted.fewest_epochs or (not epochs and loop.length == ENDLESS):
            return True
        if not epochs and loop.length is None:
            return elapsed >= wanted.longest_s / 4
        if not epochs:
            return 2 * self._epoch_s(loop, elapsed) > wanted.longest_s
        return epochs >= wanted.fewest_epochs and elapsed >= wanted.longest_s / 3

    def _epoch_s(self, loop: TimedLoop, elapsed: float) -> float:
        return max(loop.length or 0, 0) * elapsed / (len(loop.steps) - 1)

    def _others(self, loop: TimedLoop) -> list[TimedLoop]:
        """The loops that run in the course of training, such as validation."""
        return [
            one
            for one in self._loops.values()
            if one is not loop and one.steps and one.steps[-1] > loop.steps[0]
        ]

    def _ends(self, loop: TimedLoop) -> list[float]:
        """When each epoch ended. If a loop keeps one iterator, that is at each validation."""
        validations = (other.passes for other in self._others(loop))
        return loop.passes[1:] or [time for time in next(validations, []) if time > loop.steps[0]]

    def pace(self, *, script_ended: bool) -> Pace | None:
        loop = self.training or max(self._loops.values(), key=lambda loop: loop.seconds, default=None)
        if loop is None or len(loop.steps) < 3:
            return None
        steps, ends = loop.steps, self._ends(loop)
        in_epoch = bisect_right(steps, ends[0]) if ends else None
        if script_ended and ends and len(steps) - bisect_right(steps, ends[-1]) == in_epoch:
            ends = [*ends, self._last_read]
        counts = [bisect_right(steps, end) for end in ends]
        epochs = [
            (end - start) / (last - first)
            for (start, first), (end, last) in itertools.pairwise(zip(ends, counts, strict=True))
            if last > first
        ]
        since = self._fast_since or steps[1] + min(_WARM_UP_S, (steps[-1] - steps[1]) / 4)
        first, across = min(bisect_right(steps, since), len(steps) - 1), set(counts)
        spans = {index: steps[index] - steps[index - 1] for index in range(first, len(steps))}
        within = [span for index, span in spans.items() if index not in across] or list(spans.values())
        lengths = {
            one.number: bisect_right(one.steps, one.passes[1]) if one.passes[1:] else None
            for one in (loop, *self._others(loop))
        }
        reached = self._wanted.awaited_step_s is None or self._fast_since is not None
        timed_epochs = tuple(epochs) if self._wanted.fewest_epochs else ()
        endless = loop.length == ENDLESS
        mid_epoch = not (ends or script_ended or endless)
        return Pace(statistics.fmean(within), timed_epochs, lengths, loop.source, endless, reached, mid_epoch)
