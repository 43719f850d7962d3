"""What a change would gain, by the throughput model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

from tfdata_doctor.model.calibrate import calibrated
from tfdata_doctor.model.throughput import CPU_EFFICIENCY, Limit, Model, Work
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role

Change = Callable[[Model], Model]

ASSUMED_CORES = 8  # only to rank findings when the trace has no core count
FEWEST_CORES = 2
USUAL_SPREAD = 0.2  # of the time saved
NOISE = 0.05  # between two runs of one job
NEARLY = 0.96


class Prediction(NamedTuple):
    speedup: float
    low: float
    high: float
    next_limit: Limit
    needs_cores: bool  # The answer depends on a core count that is not known.


@dataclass(frozen=True)
class Forecast:
    pipeline: Pipeline
    given_cores: float | None = None
    made: tuple[Change, ...] = ()  # the earlier steps of a plan

    @property
    def cores(self) -> float | None:
        return self.given_cores or self.pipeline.cores

    @cached_property
    def recorded(self) -> Model:
        """The job on the machine where it was profiled."""
        # AUTOTUNE stops at the core count, so its choice is the best guess at one that is not known.
        tuned = (stage.parallelism or 1 for stage in self.pipeline.with_role(Role.MAP) if stage.autotuned)
        guess = widest if (widest := max(tuned, default=1)) > 1 else ASSUMED_CORES
        return calibrated(self.pipeline, self.pipeline.cores or self.given_cores or guess)

    @cached_property
    def base(self) -> Model:
        """The job on the machine that is asked about."""
        model = on_cores(self.recorded, self.pipeline, self.given_cores or self.recorded.cores)
        return reduce(lambda changed, change: change(changed), self.made, model)

    def speedup(self, change: Change) -> float:
        return self.base.step_ns() / change(self.base).step_ns()

    def predict(self, change: Change, spread: float = USUAL_SPREAD) -> Prediction:
        speedup = self.speedup(change)
        computing = self.base._replace(
            work=self.base.work.mapped(lambda w: w._replace(cpu_ns=w.cpu_ns + w.unknown_ns))
        )
        if computing.step_ns() <= 1.1 * self.base.step_ns():  # Otherwise the cores could not have done it.
            worst = min(speedup, computing.step_ns() / change(computing).step_ns())
        else:
            worst = speedup
        spread *= 2 if self.pipeline.loop.steps < 10 else 1
        high = max(min(1 + (speedup - 1) * (1 + spread), self.ceiling or math.inf), speedup * (1 + NOISE))
        low = min(1 + (worst - 1) / (1 + 1.5 * spread), max(speedup * (1 - 2 * NOISE), 1.0), speedup)
        return Prediction(speedup, low, high, change(self.base).limit(), self._needs_cores(change, speedup))

    def _needs_cores(self, change: Change, speedup: float) -> bool:
        if self.cores:
            return False
        in_use = max(math.ceil(self.base.cpu_ns() / self.base.step_ns()), FEWEST_CORES)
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
        """The speed-up if input were free."""
        model_ns = self.base.model_ns
        return max(self.base.step_ns() / model_ns, 1.0) if model_ns > 0 and self.pipeline.loop.steps else None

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
