import itertools

import pytest

from tfdata_doctor.collect.window.schedule import Schedule, StepCost

KB, MB = 2**10, 2**20


@pytest.mark.parametrize(
    ("step_s", "step_bytes", "steps"),
    [
        (1 / 128, 10 * KB, 256),  # two seconds
        (0.25, 10 * KB, 20),  # enough for a firm verdict
        (1 / 1024, 100 * KB, 103),  # as many as fit in the file
        (0.25, 1.5 * MB, 10),  # a firm verdict is worth a larger file,
        (0.25, 3 * MB, 7),  # up to twice the size;
        (0.25, 9 * MB, 5),  # and fewer steps would be no use
        (4.0, 10 * KB, 10),
        (60.0, 10 * KB, 3),
    ],
)
def test_a_window_sizes_itself(step_s, step_bytes, steps):
    pace = StepCost(step_s, step_bytes)
    assert next(n for n in itertools.count() if Schedule().is_full(n, n * step_s, pace)) == steps
    assert next(n for n in itertools.count() if Schedule().is_full_by_time(n * step_s, pace)) == steps


def test_what_the_user_asks_for_wins():
    huge = StepCost(0.01, 100 * MB)
    assert [Schedule(steps=500).is_full(n, 1000.0, huge) for n in (499, 500)] == [False, True]
    assert [Schedule(duration_s=9).is_full(10**6, seconds, huge) for seconds in (8, 9)] == [False, True]
    assert Schedule(warmup=0).is_warm(0, 0.0)
    assert not Schedule(warmup=50).is_warm(49, 1000.0)
