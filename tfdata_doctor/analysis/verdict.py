"""Step 1 of the method: is the input fast enough, and how sure is that?"""

from tfdata_doctor import units
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.pipeline.loop import FEWEST_STEPS, Loop
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.result import Verdict
from tfdata_doctor.thresholds import FIRM_STEPS

INPUT_BOUND = 0.10
NOTABLE_SHARE = 0.1  # of the wait
LITTLE_HEADROOM = 0.85
CAPTURE_MORE = "Capture 20 steps or more: `tfdata-doctor run train.py`, or `profile_batch=(10, 30)` in Keras."


def verdict_of(loop: Loop) -> Verdict:
    if loop.wait_fraction >= INPUT_BOUND:
        return "input_bound"
    # A buffer filled before the capture can answer one or two calls, however slow the input is.
    return "not_input_bound" if loop.steps >= FEWEST_STEPS else "inconclusive"


def is_weak(loop: Loop) -> bool:
    return loop.steps < FIRM_STEPS


def summary(pipeline: Pipeline) -> str:
    loop, verdict = pipeline.loop, verdict_of(pipeline.loop)
    share = units.percent(loop.wait_fraction)
    if not loop.calls:
        return "Inconclusive: the pipeline ran, but no call to it began and ended within the capture"
    if verdict == "inconclusive":
        return (
            f"Inconclusive: {units.plural(loop.calls, 'call')} waited {share} of the time, which is too few "
            "to judge"
        )
    waiter = "its reader" if pipeline.in_background else "training"
    if verdict == "not_input_bound":
        return f"Not input-bound: {waiter} waits for data {share} of the time"
    if loop.steps >= FEWEST_STEPS and loop.steady_wait_fraction < INPUT_BOUND:
        when = "each epoch's start" if len(loop.restarts) else "start-up"
        return f"Input-bound at {when}: {waiter} waits for data {share} of the time"
    return f"Input-bound: {waiter} waits for data {share} of the time"


def notes(pipeline: Pipeline, forecast: Forecast) -> tuple[str, ...]:
    loop, found = pipeline.loop, []
    if not loop.calls:
        found.append(
            "Either nothing read this pipeline, or one call lasted longer than the capture. Capture for "
            "longer."
        )
    elif is_weak(loop):
        found.append(
            f"Weak evidence: the capture holds only {units.plural(loop.steps, 'step')}. {CAPTURE_MORE}"
        )
    found += [
        f"The stages before {stage.label} left no events, so their time shows as its own. Up to TensorFlow "
        "2.15 that happens to an epoch that ends before the capture does. Capture within one epoch."
        for stage in pipeline.with_role(Role.PREFETCH, Role.MAP, Role.BATCH)
        if stage.asynchronous and not stage.inputs and stage.wait_share >= NOTABLE_SHARE
    ]
    if loop.startup_ns > 0.02 * loop.time.sum():
        found.append(f"Start-up is {units.nanoseconds(loop.startup_ns)} of the waiting.")
        if loop.steps >= FEWEST_STEPS:
            found[-1] += (
                f" Apart from it, a step takes {units.nanoseconds(loop.steady_step_ns)} and waits "
                f"{units.percent(loop.steady_wait_fraction)} of the time."
            )
    if (
        verdict_of(loop) == "not_input_bound"
        and forecast.recorded.supply().ns > LITTLE_HEADROOM * loop.step_ns
    ):
        found.append(
            "The input only just keeps up: it is busy for most of each step, so a faster model would wait."
        )
    if pipeline.in_background and loop.calls:
        found.append(
            "No training loop reads this pipeline here: TensorFlow does, as on a tf.data service worker."
        )
    if loop.holds_gil:
        found.append(
            "The wait includes time spent taking back the GIL. More of that may be hidden in the training "
            "step."
        )
    if (use := pipeline.cpu_in_use) and use[1] - use[0] > max(0.25 * (pipeline.context.host_cpus or 0), 0.5):
        found.append(
            f"Other processes kept {units.number(use[1] - use[0])} of this host's cores busy during the "
            "capture."
        )
    if forecast.given_cores and pipeline.cores and forecast.given_cores != pipeline.cores:
        gain = forecast.recorded.step_ns() / forecast.base.step_ns()
        found.append(
            f"On {units.plural(forecast.given_cores, 'core')} instead of {pipeline.cores:g}, the job as it "
            f"is should run {units.times(gain)} as fast. The gains below come on top of that."
        )
    return tuple(found)
