"""The cores are shared: between the input and the model, and with other processes."""

import math
from typing import NamedTuple

import numpy as np

from tfdata_doctor.model.throughput import Mode, Model, Work
from tfdata_doctor.pipeline.loop import FEWEST_STEPS
from tfdata_doctor.pipeline.pipeline import COMPUTES, Pipeline
from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.thresholds import FULL_CORES

CLEARLY_COMPUTING = 0.3  # of a stage's time, by CPU use that nothing else can explain
SWITCH_INTERVAL_NS = 5e6  # for which Python lets a thread keep the GIL
CPU_ERROR = 1.25  # times what a model can have used
MOST_SLOWED = 5  # times. A step that is quicker still did less work.
FAIR_SHARE = 0.5  # of a core: what a job can count on from a full host


class Contention(NamedTuple):
    """How much of the model's step is owed to the input's computing."""

    likely_ns: float = 0.0
    most_ns: float = 0.0


def contention(model: Model, pipeline: Pipeline) -> Contention:
    """`model` holds the times as they were measured, so its computing per step counts running threads."""
    loop = pipeline.loop
    if not loop.steps or model.model_ns <= 0:
        return Contention()
    traced = _in_the_trace(model, pipeline) if loop.steps >= FEWEST_STEPS else Contention()
    if pipeline.devices or traced is None:
        return traced or Contention()
    # A model that has waited runs on cold caches, and queues for a core. Its quickest steps did neither.
    slowed_ns = model.model_ns - max((pipeline.quick_step_s or math.inf) * 1e9, model.model_ns / MOST_SLOWED)
    slowed_ns = float(np.clip(slowed_ns, 0.0, model.cpu_ns() / model.cores))
    return Contention(*(max(ns, slowed_ns) for ns in traced))


def _in_the_trace(model: Model, pipeline: Pipeline) -> Contention | None:
    """None if the cores have room for both."""
    loop, gaps = pipeline.loop, pipeline.loop.whole_gaps
    if loop.holds_gil:  # Even the quickest step may have waited for the GIL once.
        least_ns = max(gaps.min() - SWITCH_INTERVAL_NS, gaps.min() / 4, model.model_ns / 20)
        likely_ns, most_ns = (max(model.model_ns - float(ns), 0.0) for ns in (gaps.min(), least_ns))
        return Contention(min(likely_ns, most_ns), most_ns)
    threads = min(_threads_beside_model(model, pipeline), 2 * model.cores)
    competes = _competes(model, pipeline, threads)
    wanted = threads + (model.cores if competes else 1)
    if pipeline.devices or wanted < FULL_CORES * model.cores:
        return None
    if (in_use := pipeline.cpu_in_use) and in_use[0] < model.cores / 2:
        return Contention() if crowded_cores(pipeline) else None
    # Threads take equal turns. A model that only sleeps or dispatches is merely late in waking up.
    slowdown = wanted / model.cores if competes else 1.0
    quick_ns = float(np.clip(np.percentile(gaps, 10), model.model_ns / 2, model.model_ns))
    least_ns = model.model_ns - (model.model_ns - quick_ns) * min(threads, 1.0)
    return Contention(model.model_ns * (1 - 1 / slowdown), model.model_ns - least_ns / slowdown)


def _threads_beside_model(model: Model, pipeline: Pipeline) -> float:
    """In a stall, as while a shuffle fills, the input has the cores to itself."""
    loop, cpu_ns = pipeline.loop, 0.0
    stalled = Spans(loop.spans.start, loop.spans.start + loop.stall.astype(np.int64)).running()
    for work in _in_background(model.work):
        stage = pipeline.stages[work.stage]
        calls = stage.function.calls or stage.spans
        cpu_ns += work.cpu_ns * (1 - stalled.integrals(calls).sum() / max(calls.durations.sum(), 1))
    return cpu_ns / max(loop.step_ns - loop.per_step(loop.stall.sum()), 1.0)


def _in_background(work: Work) -> list[Work]:
    if work.mode is Mode.INLINE:
        return [part for below in work.inputs for part in _in_background(below)]
    return [*work.walk()]


def _competes(model: Model, pipeline: Pipeline, threads: float) -> bool:
    """Whether the model takes turns with the input, once CPU use that can be the input's is set aside."""
    loop = pipeline.loop
    # The stages' costs leave out what they do in a stall, which may fill every core.
    unexplained_ns = _unexplained_cpu_ns(model, pipeline) - loop.per_step(loop.stall.sum()) * model.cores
    turns_ns = model.model_ns * model.cores * model.cores / (threads + model.cores)
    # More than the model's turns can hold is the cost of many small calls, or the profiler's.
    return _trains_on_host(model, pipeline, unexplained_ns * (unexplained_ns <= CPU_ERROR * turns_ns))


def _trains_on_host(model: Model, pipeline: Pipeline, unexplained_ns: float) -> bool:
    if pipeline.has_accelerator:
        return False
    # Beside a long wait, a short model's CPU use is lost in the error of the input's.
    telling_ns = max(FULL_CORES * model.model_ns, CLEARLY_COMPUTING * pipeline.loop.step_ns)
    return model.model_cpu_ns > COMPUTES * model.model_ns or unexplained_ns > telling_ns


def _unexplained_cpu_ns(model: Model, pipeline: Pipeline) -> float:
    input_ns = sum(work.cpu_ns + work.unknown_ns for work in model.work.walk())
    return pipeline.process_cpu_ns - input_ns


def with_recorded_cpu(model: Model, pipeline: Pipeline) -> Model:
    """Time that was only guessed to be waiting is computing, as far as the process used CPU for it."""
    unknown_ns = sum(work.unknown_ns for work in model.work.walk())
    if not pipeline.cpu_in_use or not unknown_ns:
        return model
    spare_ns = max(pipeline.process_cpu_ns - model.cpu_ns() - model.model_cpu_ns, 0.0)
    on_host = _trains_on_host(model, pipeline, _unexplained_cpu_ns(model, pipeline))
    models_ns = model.model_ns * (model.cores if on_host else 1) - model.model_cpu_ns
    most, least = (float(np.clip(ns / unknown_ns, 0, 1)) for ns in (spare_ns, spare_ns - max(models_ns, 0)))
    share = most if least >= CLEARLY_COMPUTING else least
    most = 1.0 if crowded_cores(pipeline) else most  # Waiting for a core uses no CPU either.

    def resolved(work: Work) -> Work:
        return work._replace(
            cpu_ns=work.cpu_ns + share * work.unknown_ns, unknown_ns=(most - share) * work.unknown_ns
        )

    return model._replace(work=model.work.mapped(resolved))


def crowded_cores(pipeline: Pipeline) -> float | None:
    """The cores that the job can get, if other processes fill the host."""
    in_use, host_cpus = pipeline.cpu_in_use, pipeline.context.host_cpus
    if not in_use or not host_cpus:
        return None
    process, host = in_use
    if host < FULL_CORES * host_cpus or host - process < host_cpus / 4:
        return None
    return max(host_cpus - (host - process), FAIR_SHARE)
