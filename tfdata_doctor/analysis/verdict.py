"""Step 1 of the method: is the input fast enough, and how sure is that?"""

from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.model import sharing
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.pipeline.loop import FEWEST_STEPS, Loop
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.result import Verdict
from tfdata_doctor.thresholds import FIRM_STEPS

INPUT_BOUND = 0.10
NOTABLE_SHARE = 0.1  # of the wait
LITTLE_HEADROOM = 0.85
NOTABLE_FACTOR = 1.25  # between two times
OPENINGS = {
    "input_bound": "Input-bound",
    "not_input_bound": "Not input-bound",
    "inconclusive": "Inconclusive",
}
CAPTURE_MORE = "Capture 20 steps or more: `tfdata-doctor run train.py`, or `profile_batch=(10, 30)` in Keras."


def verdict_of(loop: Loop) -> Verdict:
    if loop.wait_fraction >= INPUT_BOUND:
        return "input_bound"
    # A buffer filled before the capture can answer one or two calls, however slow the input is.
    return "not_input_bound" if loop.steps >= FEWEST_STEPS else "inconclusive"


def is_weak(loop: Loop) -> bool:
    return loop.steps < FIRM_STEPS


def is_upper_bound(pipeline: Pipeline) -> bool:
    return pipeline.runs_ahead != "no" and verdict_of(pipeline.loop) == "input_bound"


def summary(pipeline: Pipeline) -> str:
    loop, verdict = pipeline.loop, verdict_of(pipeline.loop)
    share = units.percent(loop.wait_fraction)
    if not loop.calls:
        return "Inconclusive: the pipeline ran, but no call to it began and ended within the capture"
    if verdict == "inconclusive":
        calls = units.plural(loop.calls, "call")
        return f"Inconclusive: {calls} waited {share} of the time, which is too few to judge"
    waiter = "its reader" if pipeline.in_background else "training"
    opening = OPENINGS[verdict]
    if verdict == "input_bound":
        share = f"up to {share}" if pipeline.runs_ahead == "likely" else share
        if loop.steps >= FEWEST_STEPS and loop.steady_wait_fraction < INPUT_BOUND:
            opening += " at each epoch's start" if len(loop.restarts) else " at start-up"
    return f"{opening}: {waiter} waits for data {share} of the time"


def notes(pipeline: Pipeline, forecast: Forecast, in_job: bool = False) -> list[str]:
    return [
        *cautions(pipeline, forecast, in_job),
        *_about_the_loop(pipeline, forecast),
        *_about_the_measurement(pipeline, forecast),
    ]


def cautions(pipeline: Pipeline, forecast: Forecast, in_job: bool) -> Iterator[str]:
    """The notes that change how far to trust the advice, or what to do next."""
    loop, model = pipeline.loop, forecast.recorded
    if not loop.calls:
        yield "Either nothing read this pipeline, or one call outlasted the capture. Capture for longer."
    elif is_weak(loop) and not in_job:  # A job's verdict is its ledger's.
        yield f"Weak evidence: the capture holds only {units.plural(loop.steps, 'step')}. {CAPTURE_MORE}"
    if forecast.runs_dry:
        supply = model.supply()
        busiest = max(model.work.walk(), key=lambda work: work.own_ns).stage
        stage = pipeline.stages[busiest if supply.stage is None else supply.stage]
        yield (
            f"A buffer served this capture, and it will run dry: behind it, {stage.label} needs about "
            f"{units.nanoseconds(supply.ns)} for the data of a step that takes "
            f"{units.nanoseconds(loop.step_ns)}. The advice rests on this weak evidence."
        )
    if is_upper_bound(pipeline):
        cause = (
            "The model may keep running while the host waits, and the trace does not show its work."
            if pipeline.runs_ahead == "likely"
            else "The trace shows no model. One that runs in the background, as in JAX, hides waiting."
        )
        yield (
            f"{cause} The time that is lost lies between 0% and {units.percent(loop.wait_fraction)}, so the "
            "gains are upper bounds. `tfdata-doctor run train.py` settles it by timing the model."
        )
    for stage in pipeline.with_role(Role.PREFETCH, Role.MAP, Role.BATCH):
        if stage.asynchronous and not stage.inputs and stage.wait_share >= NOTABLE_SHARE:
            yield (
                f"The stages before {stage.label} left no events, so their time shows as its own. Up to "
                "TensorFlow 2.15 that happens to an epoch that ends before the capture does. Capture within "
                "one epoch."
            )
    if pipeline.in_background and loop.calls:
        yield "No training loop reads this pipeline here: TensorFlow does, as on a tf.data service worker."
    if (others := _other_processes(pipeline)) and _is_crowded_out(pipeline):
        yield f"{others} That looks like slow input, and gains that need more cores are left out."
    if forecast.given_cores and pipeline.cores and forecast.given_cores != pipeline.cores:
        gain = model.step_ns() / forecast.base.step_ns()
        yield (
            f"On {units.plural(forecast.given_cores, 'core')} instead of {pipeline.cores:g}, the job as it "
            f"is should run {units.times(gain)} as fast. The gains below come on top of that."
        )


def _other_processes(pipeline: Pipeline) -> str:
    process, host = pipeline.cpu_in_use or (0, 0)
    if host - process <= max(0.25 * (pipeline.context.host_cpus or 0), 0.5):
        return ""
    return (
        f"Other processes kept {units.number(host - process)} of this host's cores busy during the capture."
    )


def _is_crowded_out(pipeline: Pipeline) -> bool:
    return bool(sharing.crowded_cores(pipeline)) and verdict_of(pipeline.loop) == "input_bound"


def _about_the_loop(pipeline: Pipeline, forecast: Forecast) -> Iterator[str]:
    loop = pipeline.loop
    if (busy := pipeline.device_busy_share) is not None:
        count, copies = len(pipeline.devices), pipeline.device_copy_share or 0
        subject = "The accelerator was" if count == 1 else f"On average, the {count} accelerators were"
        copying = f" Copies from the host took another {units.percent(copies)}." if copies >= 0.01 else ""
        yield f"{subject} busy {units.percent(busy)} of the time.{copying}"
    if loop.host_wait_fraction - loop.wait_fraction >= INPUT_BOUND / 2:
        yield (
            f"The host waits for data {units.percent(loop.host_wait_fraction)} of the time, but the model "
            "keeps running meanwhile. Only the waiting during which it stands still is counted."
        )
    lost_ns = forecast.fit.contention.likely_ns
    if loop.holds_gil:
        yield "The wait includes time spent taking back the GIL. More of that may hide in the training step."
    elif lost_ns > NOTABLE_SHARE * 2 * loop.step_ns:
        yield (
            f"The model trains on the same cores as the input, which costs it about "
            f"{units.nanoseconds(lost_ns)} a step on top of any waiting."
        )
    if loop.startup_ns > 0.02 * loop.time.sum():
        step, share = units.nanoseconds(loop.steady_step_ns), units.percent(loop.steady_wait_fraction)
        rest = f" Apart from it, a step takes {step} and waits {share} of the time."
        startup = f"Start-up is {units.nanoseconds(loop.startup_ns)} of the waiting."
        yield startup + rest if loop.steps >= FEWEST_STEPS else startup
    keeps_up = verdict_of(loop) == "not_input_bound" and loop.host_wait_fraction < INPUT_BOUND
    if keeps_up and forecast.recorded.supply().ns > LITTLE_HEADROOM * loop.step_ns:
        yield "The input only just keeps up: it is busy for most of each step, so a faster model would wait."


def _about_the_measurement(pipeline: Pipeline, forecast: Forecast) -> Iterator[str]:
    if (others := _other_processes(pipeline)) and not _is_crowded_out(pipeline):
        yield others
    step_ns, unprofiled_s = pipeline.loop.steady_step_ns, pipeline.context.unprofiled_step_s
    if unprofiled_s and 0 < NOTABLE_FACTOR * unprofiled_s * 1e9 < step_ns:
        yield (
            f"A step took {units.nanoseconds(step_ns)} with the profiler on, and "
            f"{units.nanoseconds(unprofiled_s * 1e9)} without it. The stages' times include the "
            "profiler's cost, which is taken off before gains are predicted."
        )
    if forecast.fit.misfit > NOTABLE_FACTOR and verdict_of(pipeline.loop) == "input_bound":
        yield (
            f"The stages' times explain the step only to within {units.times(forecast.fit.misfit)}, so the "
            "ranges of the gains are that much wider."
        )
