"""Pipelines that are described, with no trace behind them. Times are in milliseconds for each step."""

import numpy as np

from tfdata_doctor.context import Context
from tfdata_doctor.pipeline.loop import Loop
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.pipeline.stage import Cost, Function, Role, Stage

MS = 1_000_000
STEPS = 40


def every_step(ms):
    starts = np.arange(STEPS) * int(ms * MS)
    return Spans(starts, starts + int(ms * MS))


def source():
    return Stage(Role.MEMORY, ("range",), label="range")


def mapped(below, ms, wait_share=1.0, **fields):
    function = Function(every_step(ms), np.full(STEPS, float(ms * MS)))
    cost = Cost(own_ns=ms * MS, function_calls=1, function_ns=ms * MS)
    fields = {"label": "map", "parallelism": 1, "function": function, "cost": cost} | fields
    return Stage(Role.MAP, ("map",), [below], wait_ns=wait_share * MS, wait_share=wait_share, **fields)


def prefetched(below):
    return Stage(Role.PREFETCH, ("prefetch",), [below], asynchronous=True, parameters={"autotune": True})


def pipeline(root, step_ms, wait_ms, cores=8, context=None):
    time, wait = np.full(STEPS, float(step_ms * MS)), np.full(STEPS, float(wait_ms * MS))
    loop = Loop(STEPS, 0, every_step(step_ms), time, wait, np.zeros(STEPS), np.zeros(STEPS, bool), 0.0)
    return Pipeline(root, loop, context=context or Context(cores=cores))
