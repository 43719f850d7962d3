"""The training loop, step by step: how long each took, how much of it was waiting, and what was start-up."""

from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.signals import Array, Spans

FEWEST_STEPS = 3  # With fewer, the calls do not show the loop's rhythm.
BUFFERED = 0.3  # of the usual wait: a step that waits less was served from a buffer


class Loop(NamedTuple):
    """A step runs from one call to the next. All times are in ns."""

    calls: int
    fast_calls: int
    spans: Spans
    time: Array  # of each step: its span, less any time that another pipeline's loop took
    wait: Array  # for data, while the model was not running
    stall: Array  # the part of `wait` that is start-up, or a buffer filling
    fresh: Array  # whether the step is the first on a new iterator
    remaking_ns: float  # spent between epochs in making the next iterator
    holds_gil: bool = False
    covered_ns: float = 0.0  # in all: more waiting, which cost nothing because the model was running

    @property
    def steps(self) -> int:
        return len(self.time)

    @property
    def wait_fraction(self) -> float:
        return _share(self.wait.sum(), self.time.sum())

    @property
    def host_wait_fraction(self) -> float:
        return _share(self.wait.sum() + self.covered_ns, self.time.sum())

    @property
    def restarts(self) -> Array:
        """The steps that began a new epoch. The very first is the start-up that every job pays."""
        return np.flatnonzero(self.fresh[1:]) + 1

    @property
    def startup_ns(self) -> float:
        return float(self.stall[self.fresh].sum())

    @property
    def step_ns(self) -> float:
        return self.per_step(self.time.sum())

    @property
    def _settled(self) -> slice:
        """Buffers fill while the profiler starts, so the first steps may be served from them."""
        waits = self.wait - self.stall
        return slice(
            int(np.argmax((waits >= BUFFERED * np.median(waits)) | self.fresh)) if self.steps else 0, None
        )

    def _settled_mean(self, values: Array) -> float:
        return float(values[self._settled].mean()) if self.steps else 0.0

    @property
    def steady_step_ns(self) -> float:
        return self._settled_mean(self.time - self.stall * self.fresh)

    @property
    def steady_wait_fraction(self) -> float:
        return _share(self._settled_mean(self.wait - self.stall * self.fresh), self.steady_step_ns)

    @property
    def unstalled_wait_ns(self) -> float:
        return self._settled_mean(self.wait - self.stall)

    @property
    def whole_gaps(self) -> Array:
        """Steps without their waiting. Not the last of a pass, whose batch may be smaller."""
        return np.delete(self.time - self.wait, self.restarts - 1)

    @property
    def model_ns(self) -> float:
        """A step without its waiting."""
        if self.holds_gil and self.steps:  # Most gaps then hide more waiting for the GIL.
            return float(np.percentile(self.whole_gaps, 10))
        return self.per_step((self.time - self.wait).sum() - self.remaking_ns)

    def per_step(self, total: float) -> float:
        return float(total) / max(self.steps, 1)


def _share(part: float, whole: float) -> float:
    return min(max(float(part / whole), 0.0), 1.0) if whole > 0 else 0.0
