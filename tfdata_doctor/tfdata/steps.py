"""Cut the consumer's calls into steps, and tell start-up from steady waiting."""

from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.loop import FEWEST_STEPS, Loop
from tfdata_doctor.pipeline.signals import Array, Signal, Spans
from tfdata_doctor.tfdata.consumer import Consumer
from tfdata_doctor.tfdata.event_index import EventIndex

FAST_CALL_NS = 50_000  # what TensorFlow's guide calls fast
UNUSUAL = 3  # times the usual wait or gap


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

    always: Signal  # while the model was not running
    on_host: Signal  # whether it was or not
    for_buffers: Signal  # while a shuffle filled or a skip read past elements
    for_gil: bool


def _making(index: EventIndex, steps: Spans, other_calls: Array) -> Array:
    """Of iterators, in each step. One that is made before another pipeline is read is that pipeline's."""
    making = index.spans(index.named(lambda name: name.endswith("MakeIterator"))).merged().running()
    last_other = np.append(0, other_calls)[np.searchsorted(other_calls, steps.end)]
    return making.integrals(Spans(np.maximum(steps.start, last_other), steps.end))


def measure_loop(
    index: EventIndex, consumer: Consumer, spans: Spans, waiting: Waiting, other_calls: Array
) -> Loop:
    wait = waiting.always.integrals(spans)
    gap = spans.durations - wait
    covered_ns = max(float(waiting.on_host.integrals(spans).sum() - wait.sum()), 0.0)
    firsts = np.arange(0, len(consumer.calls), consumer.calls_per_step)
    fresh = np.logical_or.reduceat(consumer.fresh, firsts) if len(firsts) else consumer.fresh
    stall = np.minimum(waiting.for_buffers.integrals(spans), wait)
    remaking = 0.0
    if len(spans) >= FEWEST_STEPS:
        usual_gap = float(np.median(gap))
        # A validation run between two training steps is part of neither.
        foreign = np.searchsorted(other_calls, spans.end) - np.searchsorted(other_calls, spans.start)
        is_interrupted = (foreign > np.median(foreign) + 1) & (gap > UNUSUAL * usual_gap)
        making = np.minimum(_making(index, spans, other_calls) * np.append(fresh[1:], False), gap)
        gap[is_interrupted], remaking = usual_gap + making[is_interrupted], float(making.sum())
        fresh[0] |= wait[0] > UNUSUAL * max(float(np.percentile(wait[1:], 95)), usual_gap)
        usual_wait = float(np.median(wait[~fresh])) if not fresh.all() else 0.0
        stall[fresh] = np.maximum(stall[fresh], wait[fresh] - usual_wait)
    elif len(spans):
        fresh[0] |= stall[0] > 0
    fast_calls = int((consumer.calls.durations <= FAST_CALL_NS).sum())
    return Loop(
        len(consumer.calls),
        fast_calls,
        spans,
        wait + gap,
        wait,
        stall,
        fresh,
        remaking,
        waiting.for_gil,
        covered_ns,
    )
