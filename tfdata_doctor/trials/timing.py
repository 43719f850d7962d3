"""Time a training loop over a dataset, and tell a gain from noise."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.thresholds import SMALLEST_GAIN

MAX_ROUNDS = 5
_WARM_UP_S = 0.08
_WINDOW_S = 0.3
_LONGEST_WINDOW_S = 2.0
_MIN_STEPS = 4

# Student's t by the number of rounds, for 97.5% confidence on one side: each round is another look.
_T = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78}


def epochs(dataset: Any) -> Iterator[Any]:
    """The elements of one epoch after another, each with a new iterator as in a training loop."""
    while True:
        empty = True
        for element in dataset:
            empty = False
            yield element
        if empty:
            raise TfdataDoctorError(
                "The dataset has no elements, so there is nothing to measure. Check its files and filters."
            )


def seconds_per_step(dataset: Any, step_time: float) -> float:
    elements: Any = epochs(dataset)

    def run(seconds: float, min_steps: int) -> float:
        start, steps = time.perf_counter(), 0
        while steps < min_steps or time.perf_counter() - start < seconds:
            next(elements)
            if step_time:
                time.sleep(step_time)
            steps += 1
        return (time.perf_counter() - start) / steps

    try:
        first = run(0, 1) - step_time
        run(_WARM_UP_S, 0)
        # Parallel calls finish in bursts, about as far apart as the first element took.
        return run(min(max(_WINDOW_S, 2 * first), _LONGEST_WINDOW_S), _MIN_STEPS)
    finally:
        elements.close()  # An iterator left alive keeps working, and can hang the process at exit.


def ratios(before: Callable[[], float], after: Callable[[], float]) -> Iterator[float]:
    """Speed-ups from one round after another. Who goes first alternates, so that drift cancels."""
    for round_ in range(MAX_ROUNDS):
        if round_ % 2:
            yield before() / after()
        else:
            later = after()
            yield before() / later


def speedup(found: Sequence[float]) -> float:
    return statistics.geometric_mean(found)


def wins(found: Sequence[float], clear_gain: float = math.inf) -> bool:
    """Whether the speed-ups show a gain that is worth having and is not noise."""
    if min(found) >= clear_gain:
        return True
    if len(found) < 2 or speedup(found) < SMALLEST_GAIN:
        return False
    if len(found) == 2 and min(found) < 1.25:
        return False  # Two rounds can agree by luck.
    logs = [math.log(ratio) for ratio in found]
    return (
        min(found) > 1.5 or statistics.mean(logs) > _T[len(logs)] * statistics.stdev(logs) / len(logs) ** 0.5
    )


def loses(found: Sequence[float]) -> bool:
    """Whether more rounds are not worth their time."""
    return speedup(found) < (0.85 if len(found) == 1 else SMALLEST_GAIN - 0.02)
