"""The steady pace of a loop or of a job, and whether two paces differ by more than noise."""

from typing import NamedTuple

import numpy as np

from tfdata_doctor.analysis.verdict import INPUT_BOUND
from tfdata_doctor.comparison.changes import Outcome
from tfdata_doctor.pipeline.loop import BUFFERED
from tfdata_doctor.result import Job, Pipeline

STEPS_TO_TELL_NOISE = 5  # Resampling fewer gives a range that is too narrow.
BATCHES = 8
# Two captures of one job differ by more than their steps do: clock speed, caches, neighbours.
DRIFT = 0.05
RESAMPLES = 4000
SHORTEST_STEP_MS = 1e-6


class SteadyPace(NamedTuple):
    step_ms: float
    wait_ms: float
    # (time, steps) of each stretch of the capture. Neighbouring steps are not independent, since a
    # buffer joins them, but stretches nearly are.
    batches: np.ndarray | None


def steady_pace(pipeline: Pipeline) -> SteadyPace:
    series = pipeline.series
    step, wait = np.array(series.step_ms), np.array(series.wait_ms)
    if len(step) < STEPS_TO_TELL_NOISE:
        return SteadyPace(pipeline.step_ms, pipeline.wait_ms, None)
    steps = np.minimum(series.steps_per_point, pipeline.steps - series.steps_per_point * np.arange(len(step)))
    startup = _startup_of_each(wait, steps, pipeline.startup_ms)
    kept = slice(_buffered_points(step, wait), None)
    step, wait, steps = (step - startup)[kept], (wait - startup)[kept], steps[kept]
    mean = float(np.average(step, weights=steps))
    if mean < SHORTEST_STEP_MS:
        return SteadyPace(pipeline.step_ms, pipeline.wait_ms, None)
    parts = np.array_split(np.arange(len(step)), min(BATCHES, len(step)))
    batches = np.array([(step[part] @ steps[part], steps[part].sum()) for part in parts])
    return SteadyPace(mean, float(np.average(wait, weights=steps)), batches)


def _startup_of_each(wait: np.ndarray, steps: np.ndarray, startup_ms: float) -> np.ndarray:
    """The result gives only the sum. It is in the longest waits, as far as they exceed the usual."""
    startup, excess = np.zeros(len(wait)), (wait - np.median(wait)).clip(0)
    for point in np.argsort(-excess):
        startup[point] = min(excess[point], startup_ms / steps[point])
        startup_ms = max(startup_ms - startup[point] * steps[point], 0)
    return startup


def _buffered_points(step: np.ndarray, wait: np.ndarray) -> int:
    """Buffers fill while the profiler starts, so even a starved loop may not wait in its first steps."""
    usual = np.median(wait)
    if usual < INPUT_BOUND * np.median(step):
        return 0
    return min(int(np.argmax(wait >= BUFFERED * usual)), len(wait) - STEPS_TO_TELL_NOISE)


def job_pace(job: Job, seconds: float) -> SteadyPace:
    """Its periods tell the noise. Epochs' starts are spread evenly, since only a part of some recurs."""
    spread_s = job.recurring.epoch_start_s / (job.steps or job.epochs or 1)
    periods = [
        (period.times.seconds - period.times.epoch_start_s + spread_s * amount, amount)
        for period in job.periods
        if period.recurs and (amount := period.steps if job.steps else period.epochs)
    ]
    batches = np.array(periods).reshape(-1, 2)
    time, amount = batches.sum(axis=0)
    if not time or 0 < job.steps < STEPS_TO_TELL_NOISE:
        return SteadyPace(1000 * seconds, 0, None)
    return SteadyPace(1000 * seconds, 0, batches * [1000 * seconds * amount / time, 1])


def judge(before: SteadyPace, after: SteadyPace) -> tuple[Outcome, float, tuple[float, float] | None]:
    """The verdict, the speed-up, and the range in which noise leaves it."""
    speedup = before.step_ms / after.step_ms
    if before.batches is None or after.batches is None:
        return "too_few_steps", speedup, None
    # A bootstrap, because noise is lopsided: one stall must neither look like a slower job nor excuse one.
    random = np.random.default_rng(0)
    ratios = _resampled(before.batches, random) / _resampled(after.batches, random)
    low, high = (np.quantile(ratios, [0.025, 0.975]) * [1 / (1 + DRIFT), 1 + DRIFT]).tolist()
    return "faster" if low > 1 else "slower" if high < 1 else "within_noise", speedup, (low, high)


def _resampled(batches: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The mean step of each of many captures that might have been."""
    time, steps = random.choice(batches, (RESAMPLES, len(batches))).sum(axis=1).T
    return np.asarray((time / steps).clip(SHORTEST_STEP_MS))
