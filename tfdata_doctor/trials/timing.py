"""Time a training loop over a dataset, and tell a gain from noise."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.thresholds import SMALLEST_GAIN

MAX_ROUNDS = 8
_WARM_UP_S = 0.08
_WINDOW_S = 0.3
_LONGEST_WINDOW_S = 2.0
_MIN_STEPS = 4

# Student's t by the number of rounds, for 97.5% confidence on one side: each round is another look.
_T = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36}
_LEAST_NOISE = 0.03  # of one round; a few can agree better than that by luck
_PLAIN_GAIN, _PLAIN_LOSS = 1.5, 0.85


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


def wins(found: Sequence[float]) -> bool | None:
    """Whether the speed-ups show a gain that is worth having and is not noise. None: it takes more rounds."""
    if len(found) == 1:
        return False if found[0] < _PLAIN_LOSS else None
    if min(found) >= _PLAIN_GAIN:
        return True
    logs = [math.log(ratio) for ratio in found]
    gain, error = statistics.mean(logs), max(statistics.stdev(logs), _LEAST_NOISE) / len(logs) ** 0.5
    if gain >= max(math.log(SMALLEST_GAIN), _T[len(logs)] * error):
        return True
    return False if gain + error < math.log(SMALLEST_GAIN) else None
