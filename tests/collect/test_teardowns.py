"""Telling an autotuner that oversleeps from a teardown that waits for the pipeline, on a fake clock."""

import time

import pytest

from tfdata_doctor.collect.accounting.teardowns import Teardown
from tfdata_doctor.trials.script.clock import Clock


@pytest.mark.parametrize(
    ("start", "end", "overslept"),
    [
        (1.571, 2.550, True),  # The first three were recorded on TensorFlow 2.22.
        (1.740, 2.546, True),
        (2.724, 5.108, True),
        (150, 201.91, True),  # Sleeps stop growing at a minute.
        (1.571, 2.2, False),
        (150, 163.82, False),
        (2.545, 2.55, False),
    ],
)
def test_it_is_known_by_the_moment_at_which_it_ends(start, end, overslept):
    assert Teardown(7 + start, 7 + end, first_read=7).overslept == overslept
    assert not Teardown(start, end, first_read=None).overslept


@pytest.mark.parametrize(("freed_at", "shown"), [(12.54, 11.5), (12.0, 12.0)])
def test_a_trials_clock_stands_still_only_for_the_autotuner(monkeypatch, freed_at, shown):
    now = [10.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    class Resource:
        def __del__(self):
            now[0] = freed_at

    class Iterator:
        def __init__(self):
            self.resource = Resource()

    clock, iterator = Clock(), Iterator()
    clock.reading(iterator)
    now[0] = 11.5
    clock.reading(iterator)
    del iterator
    assert [clock(), clock()] == pytest.approx([shown, shown])
