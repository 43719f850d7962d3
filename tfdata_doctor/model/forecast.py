"""What a change would gain, by the throughput model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from tfdata_doctor.model import sharing
from tfdata_doctor.model.calibrate import Fit, fit
from tfdata_doctor.model.throughput import CPU_EFFICIENCY, Limit, Model, Work
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.thresholds import FIRM_STEPS

Change = Callable[[Model], Model]

ASSUMED_CORES = 8  # only to rank findings when the trace has no core count
FEWEST_CORES = 2
# The two constants of a range. `benchmarks.advice` counts how often it holds.
NOISE = 0.08  # between two runs of one job
EXTRAPOLATION = 0.16  # The error of a gain's logarithm, as a share of it.
FOUR_IN_FIVE = 1.28  # standard errors on either side
NEARLY = 0.96


class Prediction(NamedTuple):
    speedup: float
    low: float
    high: float
    next_limit: Limit
    needs_cores: bool  # The answer depends on a core count that is not known, or on cores that are not free.
    at_starts: bool = False  # It shortens only stalls, and leaves the steady pace as it is.


@dataclass(frozen=True)
class Forecast:
    pipeline: Pipeline
    given_cores: float | None = None
    made: tuple[Change, ...] = ()  # the earlier steps of a plan

    @property
    def cores(self) -> float | None:
        return self.given_cores or self.pipeline.cores

    @cached_property
    def fit(self) -> Fit:
        # AUTOTUNE stops at the core count, so its choice is the best guess at one that is not known.
        tuned = (stage.parallelism or 1 for stage in self.pipeline.with_role(Role.MAP) if stage.autotuned)
        guess = widest if (widest := max(tuned, default=1)) > 1 else ASSUMED_CORES
        return fit(
            self.pipeline, self.pipeline.cores or self.given_cores or self.pipeline.fewest_cores or guess
        )

    @property
    def recorded(self) -> Model:
        """The job on the machine where it was profiled."""
        return self.fit.model

    @property
    def runs_dry(self) -> bool:
        return self.fit.runs_dry

    @cached_property
    def base(self) -> Model:
        """The job on the machine that is asked about."""
        return self._as_asked(self.recorded)

    def _as_asked(self, model: Model) -> Model:
        model = on_cores(model, self.pipeline, self.given_cores or model.cores)
        return reduce(lambda changed, change: change(changed), self.made, model)

    def after(self, change: Change) -> "Forecast":
        """The forecasts for the job once this change is made."""
        later = replace(self, made=(*self.made, change))
        vars(later)["fit"] = self.fit
        return later

    def speedup(self, change: Change) -> float:
        return self.base.step_ns() / change(self.base).step_ns()

    def predict(self, change: Change) -> Prediction:
        """The range spans every reading of the capture that the evidence leaves open, and the noise."""
        changed = change(self.base)
        speedup = self.base.step_ns() / changed.step_ns()
        gains = [speedup, *(model.step_ns() / change(model).step_ns() for model in self._other_readings)]
        error = math.hypot(self._measuring_error, EXTRAPOLATION * math.log(speedup))
        margin = math.exp(min(error, 3.0)) * self.fit.misfit
        low = min(gains) / margin
        high = min(max(gains) * margin, (self.ceiling or math.inf) * (1 + NOISE))
        low = 1.0 if self.pipeline.runs_ahead == "likely" else max(low, 1 - NOISE)
        unsure = self._needs_cores(change, speedup) or self._needs_free_cores(changed)
        limit, saved_ns = changed.limit(), self.base.step_ns() - changed.step_ns()
        at_starts = saved_ns > 0 and self.base.limit().ns - limit.ns < (1 - NEARLY) * saved_ns
        return Prediction(speedup, min(low, speedup), max(high, speedup), limit, unsure, at_starts)

    @cached_property
    def _other_readings(self) -> list[Model]:
        model, readings = self.recorded, []
        if (
            self.fit.profiled.step_ns() > model.step_ns() / NEARLY
            and not self.pipeline.context.unprofiled_step_s
        ):
            readings.append(self.fit.profiled)  # The profiler's cost is another machine's.
        if any(work.unknown_ns for work in model.work.walk()):
            computing = model._replace(
                work=model.work.mapped(lambda w: w._replace(cpu_ns=w.cpu_ns + w.unknown_ns))
            )
            if computing.step_ns() <= 1.1 * model.step_ns():  # Otherwise the cores could not have done it.
                readings.append(computing)
        if most_ns := self.fit.contention.most_ns:
            readings.append(model._replace(contention=most_ns / model.model_ns))
        return [self._as_asked(reading) for reading in readings]

    @cached_property
    def _measuring_error(self) -> float:
        """Of the mean step, as a share of it. Steps are taken in blocks, since buffers tie neighbours."""
        loop = self.pipeline.loop
        if loop.steps < FIRM_STEPS:
            return NOISE * math.sqrt(FIRM_STEPS / max(loop.steps, 1))
        blocks = [block.mean() for block in np.array_split(loop.time - loop.stall, FIRM_STEPS // 2)]
        standard_error = float(np.std(blocks, ddof=1)) / math.sqrt(len(blocks)) / max(loop.step_ns, 1.0)
        return math.hypot(NOISE, FOUR_IN_FIVE * standard_error)

    def _needs_free_cores(self, changed: Model) -> bool:
        free, in_use = sharing.crowded_cores(self.pipeline), self.pipeline.cpu_in_use
        if not free or not in_use or self.given_cores:
            return False
        using = min(in_use[0], self.recorded.cpu_ns() / self.recorded.step_ns())
        wanted = (
            using
            * changed.cpu_ns()
            / max(self.recorded.cpu_ns(), 1.0)
            * self.recorded.step_ns()
            / changed.step_ns()
        )
        return wanted > 1.25 * max(free, using)

    def _needs_cores(self, change: Change, speedup: float) -> bool:
        if self.cores:
            return False
        in_use = self.pipeline.fewest_cores or max(
            math.ceil(self.base.cpu_ns() / self.base.step_ns()), FEWEST_CORES
        )
        small = self.base._replace(cores=in_use, thread_pool=self.pipeline.thread_pool or in_use)
        return change(small).step_ns() > 1.1 * self.base.step_ns() / speedup

    def smallest_width(self, change: Callable[[int], Change], widths: range) -> int:
        """The narrowest setting that gains nearly as much as the widest."""
        best = self.speedup(change(widths[-1]))
        if NEARLY * best <= 1:  # Another stage hides the gain for now, so leave room for when it is gone.
            return widths[-1]
        low, high = 0, len(widths) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (low, middle) if self.speedup(change(widths[middle])) >= NEARLY * best else (middle + 1, high)
            )
        return widths[low]

    @property
    def ceiling(self) -> float | None:
        """The speed-up if input were free. Each doubt is settled toward the higher figure."""
        loop, least_ns = self.pipeline.loop, self.base.model_ns - self.fit.contention.most_ns
        if least_ns <= 0 or not loop.steps:
            return None
        slowest_ns = self.recorded.step_ns()
        # Where a ledger has timed the job, a gain is scaled to it by this figure, so both need one step.
        if loop.holds_gil or not (self.pipeline.context.unprofiled_step_s or self.pipeline.quick_step_s):
            slowest_ns = max(slowest_ns, loop.step_ns if loop.holds_gil else self.fit.profiled.step_ns())
        return max(self.base.step_ns() * slowest_ns / self.recorded.step_ns() / least_ns, 1.0)

    @property
    def cores_needed(self) -> float | None:
        """For the input's computing, and the model's, to fit inside the model's step."""
        model = self.base
        if model.model_ns <= 0 or not self.pipeline.loop.steps:
            return None
        return (model.cpu_ns() + model.model_cpu_ns) / (model.model_ns * CPU_EFFICIENCY)


def on_cores(model: Model, pipeline: Pipeline, cores: float) -> Model:
    """The default thread pool follows the core count, and so does AUTOTUNE."""
    if cores == model.cores:
        return model

    def retuned(work: Work) -> Work:
        stage = pipeline.stages[work.stage]
        follows = stage.autotuned and stage.parallelism and len(stage.function.calls) and work.pool_ns
        return work._replace(width=math.ceil(cores)) if follows else work

    pool = math.ceil(cores) if model.thread_pool <= math.ceil(model.cores) else model.thread_pool
    return model._replace(work=model.work.mapped(retuned), cores=cores, thread_pool=pool)
