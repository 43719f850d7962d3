"""Compare two whole jobs by their recurring time, which the ledgers measured without a profiler."""

from dataclasses import astuple

import numpy as np

from tfdata_doctor.comparison import steady
from tfdata_doctor.comparison.changes import JobChange, JobSide
from tfdata_doctor.result import Job, Times


def job_change(before: Job | None, after: Job | None) -> JobChange | None:
    """An epoch of each, or the time for each training step if one of them never ended an epoch."""
    if not (before and after and before.recurring.seconds and after.recurring.seconds):
        return None
    if before.epoch_s and after.epoch_s:
        by_epoch, old, new = True, before.epoch_s, after.epoch_s
    elif before.steps and after.steps:
        by_epoch, old, new = (
            False,
            before.recurring.seconds / before.steps,
            after.recurring.seconds / after.steps,
        )
    else:
        return None
    verdict, speedup, spread = steady.judge(_pace(before, old), _pace(after, new))
    return JobChange(
        verdict, speedup, spread, "epoch" if by_epoch else "step", _side(before, old), _side(after, new)
    )


def _side(job: Job, seconds: float) -> JobSide:
    scale = seconds / job.recurring.seconds
    times = Times(*(round(part * scale, 9) for part in astuple(job.recurring)))
    return JobSide(job.run, job.verdict, job.epochs, job.input_wait_fraction, round(seconds, 9), times)


def _pace(job: Job, seconds: float) -> steady.Pace:
    """Its periods tell the noise. Epochs' starts are spread evenly, since only a part of some recurs."""
    spread_s = job.recurring.epoch_start_s / (job.steps or job.epochs or 1)
    batches = np.array(
        [
            (period.times.seconds - period.times.epoch_start_s + spread_s * amount, amount)
            for period in job.periods
            if period.recurs and (amount := period.steps if job.steps else period.epochs)
        ]
    ).reshape(-1, 2)
    time, amount = batches.sum(axis=0)
    if not time or 0 < job.steps < steady.STEPS_TO_TELL_NOISE:
        return steady.Pace(1000 * seconds, 0, None)
    return steady.Pace(1000 * seconds, 0, batches * [1000 * seconds * amount / time, 1])
