"""Cut a job into epochs, or into stretches while it has had only one, and keep their number small."""

import functools
import operator
from typing import NamedTuple

from tfdata_doctor.collect.accounting.loop_stats import LoopStats
from tfdata_doctor.collect.accounting.sums import PeriodSum
from tfdata_doctor.ledger import Ledger, Reader

_MOST_PERIODS = 256
_STRETCH_S = 1.0


class Periods:
    def __init__(self, start: float) -> None:
        self.closed: list[PeriodSum] = []
        self.current = PeriodSum(start, epochs=1)
        self.epoch = 1
        self._merged = 1  # how many epochs, or shortest stretches, make a period
        self._profiled: bool | None = None  # the last step

    def begin_epoch(self, now: float) -> None:
        self.epoch += 1
        if self.epoch == 2:
            self.closed, self._merged = [functools.reduce(operator.add, [*self.closed, self.current])], 1
            self.current = PeriodSum(now, self.epoch)
        elif self.current.epochs >= self._merged:
            self._cut(now)
        self.current.epochs += 1

    def begin_step(self, now: float, *, profiled: bool, settling: bool) -> None:
        """Steps that the profiler disturbs get stretches of their own, to be compared with the others."""
        is_long = now - self.current.start >= self._merged * _STRETCH_S and not settling
        if self.epoch == 1 and (is_long or self._profiled not in (None, profiled)):
            self._cut(now)
        self._profiled = profiled

    def _cut(self, now: float) -> None:
        self.closed.append(self.current)
        self.current = PeriodSum(now, self.epoch)
        if len(self.closed) > _MOST_PERIODS:
            first, *rest = self.closed  # The first holds what happens once, and stays apart.
            self.closed = [first, *map(operator.add, rest[::2], rest[1::2])]
            self._merged *= 2


class Snapshot(NamedTuple):
    """The job so far. It is quick to take, so the loop need not wait while it becomes a ledger."""

    origin: float
    end: float  # of the last step
    now: float
    periods: list[PeriodSum]
    training: LoopStats
    reader: Reader
    validation: LoopStats | None
    epoch_ended: bool

    def ledger(self, host: str, *, finished: bool) -> Ledger:
        ends = [*(period.start for period in self.periods[1:]), self.end]
        return Ledger(
            host,
            round(self.now - self.origin, 6),
            finished,
            round(self.periods[0].start - self.origin, 6),
            round(self.now - self.end, 6),
            self.reader,
            self.validation.reader if self.validation else None,
            tuple(
                period.judged(self.origin, end, self.training, self.validation)
                for period, end in zip(self.periods, ends, strict=True)
            ),
            last_epoch_ended=self.epoch_ended,
        )
