"""When the model was at work. Waiting for data costs time only outside that."""

from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.signals import Spans


class Device(NamedTuple):
    """One accelerator. Each is a union of spans."""

    busy: Spans
    computing: Spans  # without collectives, which may only be waiting for another host's input
    copying_alone: Spans  # from the host, while nothing else ran


def queued_steps(calls: Spans, calls_per_step: int, step_ns: float) -> Spans:
    """When a model whose step takes `step_ns` ran, if each began as soon as its data and its turn came."""
    if not len(calls):
        return calls
    ready = np.maximum.reduceat(calls.end, np.arange(0, len(calls), calls_per_step))
    gaps = calls.start[calls_per_step::calls_per_step] - ready[:-1]
    # The step before the capture may still be running during the first call.
    ready = np.append(calls.start[0] - (int(np.median(gaps)) if len(gaps) else 0), ready)
    earlier = np.arange(len(ready)) * int(step_ns)
    start = np.maximum.accumulate(ready - earlier) + earlier
    return Spans(start, start + int(step_ns))
