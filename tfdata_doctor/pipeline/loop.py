"""The training loop, step by step: how long each took, how much of it was waiting, and what was start-up."""

from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.signals import Signal, Spans
from tfdata_doctor.tfdata.consumer import Consumer
from tfdata_doctor.tfdata.events import EventIndex
from tfdata_doctor.trace.table import Array

FAST_CALL_NS = 50_000  # what TensorFlow's guide calls fast
FEWEST_STEPS = 3  # With fewer, the calls do not show the loop's rhythm.
BUFFERED = 0.3  # of the usual wait: a step that waits less was served from a buffer
UNUSUAL = 3  # times the usual wait or gap


class Loop(NamedTuple):
    """A step runs from one call to the next. All times are in ns."""

    calls: int
    fast_calls: int
    spans: Spans
    time: Array  # of each step: its span, less any time that another pipeline's loop took
    wait: Array
    stall: Array  # the part of `wait` that is start-up, or a buffer filling
    fresh: Array  # whether the step is the first on a new iterator
    remaking_ns: float  # spent between epochs in making the next iterator
    holds_gil: bool = False

    @property
    def steps(self) -> int:
        return len(self.time)

    @property
    def wait_fraction(self) -> float:
        return _share(self.wait.sum(), self.time.sum())

    @property
    def restarts(self) -> Array:
        """The steps that began a new epoch. The very first is the start-up that every job pays."""
        return np.flatnonzero(self.fresh[1:]) + 1

    @property
    def startup_ns(self) -> float:
        return float(self.stall[self.fresh].sum())

    @property
    def step_ns(self) -> float:
        return self.per_step(self.time.sum())

    @property
    def _settled(self) -> slice:
        """Buffers fill while the profiler starts, so the first steps may be served from them."""
        waits = self.wait - self.stall
        return slice(
            int(np.argmax((waits >= BUFFERED * np.median(waits)) | self.fresh)) if self.steps else 0, None
        )

    def _settled_mean(self, values: Array) -> float:
        return float(values[self._settled].mean()) if self.steps else 0.0

    @property
    def steady_step_ns(self) -> float:
        return self._settled_mean(self.time - self.stall * self.fresh)

    @property
    def steady_wait_fraction(self) -> float:
        return _share(self._settled_mean(self.wait - self.stall * self.fresh), self.steady_step_ns)

    @property
    def unstalled_wait_ns(self) -> float:
        return self._settled_mean(self.wait - self.stall)

    @property
    def model_ns(self) -> float:
        """A step without its waiting."""
        gaps = self.time - self.wait
        if self.holds_gil and self.steps:  # Most gaps then hide more waiting for the GIL.
            return float(np.percentile(gaps, 10))
        return self.per_step(gaps.sum() - self.remaking_ns)

    def per_step(self, total: float) -> float:
        return float(total) / max(self.steps, 1)


def _share(part: float, whole: float) -> float:
    return min(max(float(part / whole), 0.0), 1.0) if whole > 0 else 0.0


def step_spans(index: EventIndex, consumer: Consumer) -> Spans:
    calls = consumer.calls
    if not len(calls):
        return calls
    starts = calls.start[:: consumer.calls_per_step].copy()
    last_end = int(calls.end.max())
    if len(starts) >= FEWEST_STEPS:
        # The work after the last call may have left no event, so give it the usual length.
        ends = np.maximum.reduceat(calls.end, np.arange(0, len(calls), consumer.calls_per_step))
        end = last_end + max(int(np.median(starts[1:] - ends[:-1])), 0)
    else:
        markers = index.spans(index.with_stat("step_num", "step_name")).touching(int(starts[0]), last_end)
        if len(markers):
            starts[0], end = min(starts[0], markers.start.min()), max(last_end, int(markers.end.max()))
        else:
            starts[0], end = 0, index.capture_ns
    return Spans(starts, np.append(starts[1:], end))


class Waiting(NamedTuple):
    """When the consumer waited."""

    always: Signal
    for_buffers: Signal  # while a shuffle filled or a skip read past elements
    for_gil: bool


def measure_loop(
    index: EventIndex, consumer: Consumer, spans: Spans, waiting: Waiting, other_calls: Array
) -> Loop:
    wait = waiting.always.integrals(spans)
    gap = spans.durations - wait
    firsts = np.arange(0, len(consumer.calls), consumer.calls_per_step)
    fresh = np.logical_or.reduceat(consumer.fresh, firsts) if len(firsts) else consumer.fresh
    stall = np.minimum(waiting.for_buffers.integrals(spans), wait)
    remaking = 0.0
    if len(spans) >= FEWEST_STEPS:
        usual_gap = float(np.median(gap))
        # A validation run between two training steps is part of neither.
        foreign = np.searchsorted(other_calls, spans.end) - np.searchsorted(other_calls, spans.start)
        gap[(foreign > np.median(foreign) + 1) & (gap > UNUSUAL * usual_gap)] = usual_gap
        fresh[0] |= wait[0] > UNUSUAL * max(float(np.percentile(wait[1:], 95)), usual_gap)
        usual_wait = float(np.median(wait[~fresh])) if not fresh.all() else 0.0
        stall[fresh] = np.maximum(stall[fresh], wait[fresh] - usual_wait)
        making = index.spans(index.named(lambda name: name.endswith("MakeIterator"))).merged().running()
        before_restart = np.flatnonzero(fresh[1:])
        remaking = float(np.minimum(making.integrals(spans[before_restart]), gap[before_restart]).sum())
    elif len(spans):
        fresh[0] |= stall[0] > 0
    fast_calls = int((consumer.calls.durations <= FAST_CALL_NS).sum())
    return Loop(
        len(consumer.calls), fast_calls, spans, wait + gap, wait, stall, fresh, remaking, waiting.for_gil
    )
