"""The cost of a row, on a clock that only the work moves."""

import itertools

import pytest

from tfdata_doctor.calls.recording import row_timer


class Clock:
    """Each call of the work takes its cost, and then the next of `delays` on the wall and on the CPU."""

    def __init__(self, monkeypatch, call_ns, row_ns, delays=((0, 0),)):
        self.wall = self.cpu = self.largest = 0
        self.call_ns, self.row_ns, self.delays = call_ns, row_ns, itertools.cycle(delays)
        monkeypatch.setattr(row_timer, "time", self)

    def perf_counter_ns(self):
        return self.wall

    def process_time_ns(self):
        return self.cpu

    def prepare(self, count):
        def work():
            ns, (wall_ns, cpu_ns) = self.call_ns + self.row_ns * count, next(self.delays)
            self.wall, self.cpu = self.wall + ns + wall_ns, self.cpu + ns + cpu_ns

        self.largest = max(self.largest, count)
        return work


@pytest.mark.parametrize("delays", [[(0, 0)], [(9e6, 0)], [(0, 9e6)], [(3e6, 3e6), (0, 0), (1e6, 2e6)]])
@pytest.mark.parametrize("row_ns", [40, 15_000, 900_000])
def test_neither_the_call_nor_a_busy_machine_counts(monkeypatch, row_ns, delays):
    clock = Clock(monkeypatch, 200_000, row_ns, delays)
    assert row_timer.RowTimer().row_ns(clock.prepare, 8) == row_ns


@pytest.mark.parametrize("row_ns", [40, 15_000, 60_000, 1_700_000, 10_000_000])
def test_a_job_with_many_maps_loses_a_few_tens_of_milliseconds(monkeypatch, row_ns):
    clock, timer = Clock(monkeypatch, 200_000, row_ns), row_timer.RowTimer()
    timings = [timer.row_ns(clock.prepare, 8) for _ in range(100)]
    assert clock.wall < 50e6
    assert timings[-1] is None


def test_large_rows_make_no_large_batch(monkeypatch):
    clock = Clock(monkeypatch, 200_000, 10)
    assert row_timer.RowTimer().row_ns(clock.prepare, 2**20) == 10
    assert clock.largest == 4


def test_work_that_fails_has_no_timing():
    assert row_timer.RowTimer().row_ns(lambda count: lambda: 1 / (count - 4), 8) is None
