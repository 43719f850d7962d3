"""Cut small pictures out of a long capture: a few steps in detail, and every step in outline."""

from typing import Literal

import numpy as np

from tfdata_doctor.pipeline.loop import Loop
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.signals import Spans, combine
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Lane, Series, Timeline

MOST_POINTS = 200
RESOLUTION = 200  # the most spans in a lane
MOST_LANES = 60


def series(loop: Loop) -> Series:
    size = max(-(-loop.steps // MOST_POINTS), 1)
    firsts = np.arange(0, loop.steps, size)
    step_ms, wait_ms = (
        tuple(round(float(values[first : first + size].mean()) / 1e6, 4) for first in firsts)
        for values in (loop.time, loop.wait)
    )
    return Series(size, step_ms, wait_ms)


def timelines(pipeline: Pipeline, reach: int) -> tuple[Timeline, ...]:
    """The typical step and the worst one, each with `reach` steps on either side."""
    loop = pipeline.loop
    if not loop.steps:
        return ()
    inner = np.arange(1, loop.steps - 1) if loop.steps > 2 else np.arange(loop.steps)
    typical = int(inner[np.argsort(loop.wait[inner], kind="stable")[len(inner) // 2]])
    return _around(pipeline, "typical", typical, reach), _around(
        pipeline, "worst", int(np.argmax(loop.wait)), reach
    )


def _around(pipeline: Pipeline, kind: Literal["typical", "worst"], step: int, reach: int) -> Timeline:
    loop = pipeline.loop
    shown = slice(max(step - reach, 0), step + reach + 1)
    steps = Spans(loop.spans.start, loop.spans.start + loop.time.astype(np.int64))[shown]
    start, end = int(steps.start[0]), int(steps.end[-1])

    def pairs(spans: Spans) -> tuple[tuple[float, float], ...]:
        spans = _coarse(spans.touching(start, end).merged(), start, end)
        left, right = spans.start.clip(start) - start, spans.end.clip(None, end) - start
        return tuple(
            (round(a / 1e6, 4), round((b - a) / 1e6, 4))
            for a, b in zip(left.tolist(), right.tolist(), strict=True)
        )

    waiting = pipeline.waiting.nonzero().touching(start, end)
    training = combine(
        lambda inside, waits: 1.0 * (inside > waits), steps.running(), waiting.running()
    ).nonzero()
    working = [stage for stage in pipeline.stages if not stage.runs_model and stage.role is not Role.WRAPPER]
    working = sorted(working, key=lambda stage: -stage.cost.own_ns)[:MOST_LANES]
    lanes = tuple(
        Lane(stage.id, pairs(_own_work(stage, start, end))) for stage in sorted(working, key=lambda s: s.id)
    )
    chosen = (round((int(loop.spans.start[step]) - start) / 1e6, 4), round(float(loop.time[step]) / 1e6, 4))
    busy = Spans.joined([device.busy.within(start, end) for device in pipeline.devices])
    copies = Spans.joined([device.copying_alone.within(start, end) for device in pipeline.devices])
    duration_ms = round((end - start) / 1e6, 4)
    return Timeline(
        kind, step, chosen, duration_ms, pairs(waiting), pairs(training), lanes, pairs(busy), pairs(copies)
    )


def _coarse(spans: Spans, start: int, end: int) -> Spans:
    """Too many spans to draw become one for each slice of time, as long as the work in that slice."""
    if len(spans) <= RESOLUTION:
        return spans
    edges = np.linspace(start, end, RESOLUTION + 1)
    busy = spans.running().integrals(Spans(edges[:-1], edges[1:]))
    return Spans(edges[:-1], edges[:-1] + busy)[busy > 0].merged(0.2 * (end - start) / RESOLUTION)


def _own_work(stage: Stage, start: int, end: int) -> Spans:
    if stage.asynchronous and stage.inputs:
        return Spans.none() if stage.role is Role.DEVICE_LINK else stage.function.calls
    inputs = Spans.joined([child.spans for child in stage.inputs]).touching(start, end).running()
    return combine(
        lambda mine, theirs: 1.0 * (mine > theirs), stage.spans.touching(start, end).running(), inputs
    ).nonzero()
