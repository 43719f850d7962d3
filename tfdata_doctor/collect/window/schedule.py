"""How long to warm up and how long to record: enough steps for a firm verdict, in a small file."""

import math
from dataclasses import dataclass

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.thresholds import FIRM_STEPS, SETTLING_S

# Each pair is (steps, seconds), and the first pair to be reached in both ends the phase.
_WARM = ((10, 1.0), (3, 10.0))
_FULL = ((20, 2.0), (10, 20.0), (3, 60.0))

# A trace that grows this fast slows the input, so the loop is also timed without one before its window.
_COSTLY_BYTES_PER_S = 2**18
_REST_S = (1.0, 2.5)  # Between these, enough for a firm pace once buffers have drained.

# The loop stands still while a trace is saved, for up to a second for each 10 MB.
TARGET_BYTES = 10 * 2**20
FEWEST_DENSE_STEPS = 5  # A window may end this early, at twice the target.
_STEPS_OF_UNKNOWN_SIZE = 100
_PATIENCE_S, _PATIENCE_STEPS = 5.0, 5
_LONGEST_STALL_S = 120.0
_MAX_MEMORY_GROWTH_BYTES = 512 * 2**20


@dataclass(frozen=True)
class StepCost:
    """What one step costs, as measured during warm-up."""

    step_s: float
    step_bytes: float


@dataclass(frozen=True)
class Schedule:
    """What the user asked for. None: work it out."""

    warmup: int | None = None
    steps: int | None = None
    duration_s: float | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and self.duration_s is not None:
            raise TfdataDoctorError("--steps and --duration both set the window's length. Give only one.")
        if self.duration_s is not None and not 0 < self.duration_s < math.inf:
            raise TfdataDoctorError("The duration must be a number of seconds above 0.")

    def is_warm(self, steps: int, seconds: float) -> bool:
        return _reached(_WARM, steps, seconds) if self.warmup is None else steps >= self.warmup

    def rest_s(self, pace: StepCost) -> float:
        """How long to leave the profiler off after the start of warm-up was recorded."""
        # Slow steps get the longest rest, since they may be several times as quick without the profiler.
        needed_s = min(max(SETTLING_S + FIRM_STEPS * pace.step_s, _REST_S[0]), _REST_S[1])
        is_costly = pace.step_bytes >= _COSTLY_BYTES_PER_S * pace.step_s
        return needed_s if is_costly and self.warmup is None else 0

    def is_full(self, steps: int, seconds: float, pace: StepCost | None) -> bool:
        if self.duration_s is not None:
            return seconds >= self.duration_s
        if self.steps is not None:
            return steps >= self.steps
        affordable = TARGET_BYTES / pace.step_bytes if pace else _STEPS_OF_UNKNOWN_SIZE
        fewest = max(min(FIRM_STEPS, 2 * affordable), FEWEST_DENSE_STEPS)
        return steps >= max(fewest, affordable) or _reached(_FULL, steps, seconds)

    def is_full_by_time(self, seconds: float, pace: StepCost | None) -> bool:
        """For a loop whose steps cannot be counted while it runs."""
        if pace is None:
            return seconds >= (self.duration_s or _PATIENCE_S)
        return self.is_full(int(seconds / pace.step_s), seconds, pace)

    def is_too_large(self, seconds: float, memory_growth_bytes: int) -> bool:
        """The last resort, should warm-up have given a false idea of the pace."""
        sized_by_us = self.steps is None and self.duration_s is None
        return sized_by_us and seconds >= _FULL[0][1] and memory_growth_bytes > _MAX_MEMORY_GROWTH_BYTES

    def patience_s(self, pace: StepCost | None, may_be_over: bool) -> float:
        """With no step for this long, the window ends. A stall is what we look for, so it may last long."""
        usual = _PATIENCE_S if may_be_over and pace and self == Schedule() else _LONGEST_STALL_S
        return max(usual, _PATIENCE_STEPS * pace.step_s if pace else 0)


def _reached(limits: tuple[tuple[int, float], ...], steps: int, seconds: float) -> bool:
    return any(steps >= enough_steps and seconds >= enough_s for enough_steps, enough_s in limits)
