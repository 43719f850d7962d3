"""Find the model in a trace: on the accelerators, or among the host's ops."""

from typing import Literal

import numpy as np

from tfdata_doctor.context import Context
from tfdata_doctor.pipeline.overlap import Device, queued_steps
from tfdata_doctor.pipeline.pipeline import COMPUTES, Pipeline
from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.tfdata.consumer import Consumer
from tfdata_doctor.tfdata.event_index import EventIndex, Is
from tfdata_doctor.tfdata.functions import OutsideOps
from tfdata_doctor.trace.devices import Activity, DeviceEvents
from tfdata_doctor.trace.table import Trace

LONGEST_STEP_S = 1e5
LAUNCH_GAP_NS = 50_000  # Between kernels that are this close, the model is under way.


def working_devices(trace: Trace) -> tuple[Device, ...]:
    """A plane without kernels means that the tracer failed, not that the device was idle."""
    return tuple(device for device in map(_device, trace.devices) if len(device.computing))


def _device(events: DeviceEvents) -> Device:
    spans, masks = Spans(events.start, events.end), (events.activity == int(kind) for kind in Activity)
    work, collectives, copies, infeed = ((spans if mask.all() else spans[mask]).merged() for mask in masks)
    computing = work.without(infeed)
    busy = (computing + collectives).merged() if len(collectives) else computing
    return Device(busy, computing.merged(LAUNCH_GAP_NS), copies.without(busy))


def model_at_work(
    index: EventIndex, consumer: Consumer, outside: OutsideOps, devices: tuple[Device, ...], context: Context
) -> Spans:
    if devices:
        return Spans.joined([device.computing for device in devices]).merged()
    # Only ops of the graph run that reads: any other may be a stage's, whose call left no event.
    reading = np.setdiff1d(index.events.id[index.rows(Is.CONSUMER_CALL)], [0])
    seen = index.spans(outside.rows[np.isin(outside.graph_run, reading)])
    if context.model_step_s and 0 < context.model_step_s < LONGEST_STEP_S:
        seen += queued_steps(consumer.calls, consumer.calls_per_step, context.model_step_s * 1e9)
    return seen.merged()


def runs_ahead(trace: Trace, pipeline: Pipeline, context: Context) -> Literal["no", "perhaps", "likely"]:
    """Whether the model may have been running, unseen, while the host waited."""
    if pipeline.devices or pipeline.in_background or context.model_step_s or context.unprofiled_step_s:
        return "no"  # The collector times the model's step wherever it runs behind the host.
    if trace.devices or any(name.startswith(("PjitFunction", "JaxCompiled")) for name in trace.names):
        return "likely"
    model_is_known = (
        context.tensorflow
        or pipeline.root.runs_model
        or pipeline.model_cpu_ns > COMPUTES * pipeline.loop.model_ns
        or any(name.startswith("Eager") and "Execute: __inference" in name for name in trace.names)
    )
    return "no" if model_is_known else "perhaps"
