"""Time the model's step while the input is idle. On full cores, each slows the other in every step.

A few reads hold their element back until the pipeline's buffers are full. The input works meanwhile, so
the steps that follow make the time up.
"""

import math
import statistics
import time

from tfdata_doctor import machine
from tfdata_doctor.thresholds import FULL_CORES

_LOOK_EVERY_S = 0.3
_STEPS = 9
_POLL_S = 0.004
_IDLE_CORES = 0.25
_LONGEST_HOLD_S = 1.0
_MOST_TRIES = 3


class LoneSteps:
    def __init__(self) -> None:
        self.due = 0.0  # No earlier read matters.
        self._cores, self._tries = machine.usable_cores(), 0
        self._looked = (time.perf_counter(), time.process_time())
        self._released: float | None = None
        self._steps: list[float] = []
        self._quickest_read_s = math.inf

    def after_read(self, start: float, read_floor_s: float, *, is_usual: bool) -> float | None:
        """Return the step with free input, once it is known. `start` is when the read began."""
        now, released, self._released = time.perf_counter(), self._released, None
        if released is not None and is_usual:
            self._steps.append(start - released)
            self._quickest_read_s = min(self._quickest_read_s, now - start, read_floor_s)
        if len(self._steps) >= _STEPS:
            self.due = math.inf
            return statistics.quantiles(self._steps)[0] + self._quickest_read_s  # Others may take a core too.
        if is_usual and (released is not None or self._are_cores_full(now)):
            self._hold(now)
        return None

    def _are_cores_full(self, now: float) -> bool:
        (since, cpu_s), self._looked = self._looked, (now, time.process_time())
        self.due = now + _LOOK_EVERY_S
        return self._looked[1] - cpu_s >= FULL_CORES * self._cores * (now - since)

    def _hold(self, start: float) -> None:
        while (now := time.perf_counter()) < start + _LONGEST_HOLD_S:
            cpu_s = time.process_time()
            time.sleep(_POLL_S)
            if time.process_time() - cpu_s < _IDLE_CORES * (time.perf_counter() - now):
                self.due, self._released = 0.0, time.perf_counter()
                return
        self._tries += 1  # Its buffers are large, or something else computes.
        self.due = math.inf if self._tries == _MOST_TRIES else now + 10 * _LONGEST_HOLD_S
