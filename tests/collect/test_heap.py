"""Memory that the profiler strands is given back, and its cost is not taken for the job's."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tests.described import MS, mapped, pipeline, prefetched, source
from tfdata_doctor.analysis.job.profiling import without_profiling
from tfdata_doctor.collect import heap
from tfdata_doctor.context import Context
from tfdata_doctor.ledger import Ledger, Period, Phase
from tfdata_doctor.model.forecast import Forecast

# In a process of its own, whose heap has no free blocks yet. Each small block pins the large one before it.
STRANDING = """
from tfdata_doctor.collect.heap import Heap

heap, pins = Heap(), []
for _ in range(10):
    blocks = [(b"x" * size, b"y" * (size // 100)) for size in [100_000 + 100 * len(pins)] * 200]
    pins.append([pin for _, pin in blocks])
    {then}
    heap.tidy()
print(heap.growth_bytes, heap.paging_share)
"""


def grown(then):
    done = subprocess.run(
        [sys.executable, "-c", STRANDING.format(then=then)], capture_output=True, check=True
    )
    return [*map(float, done.stdout.split())]


@pytest.mark.skipif(not heap._trim, reason="needs glibc")
def test_only_stranded_blocks_are_given_back_and_counted():
    (stranded, share), (kept, kept_share) = grown("del blocks"), grown("pins[-1] += blocks")
    assert kept > 190e6 > 30e6 > stranded
    assert share > 10 * kept_share


def corrected(phase, profiled_s, paging_s):
    period = Period(0, phase.seconds, 1, 1, phase, profiled_s=profiled_s)
    (period,) = without_profiling(Ledger("host", phase.seconds, periods=(period,), paging_s=paging_s)).periods
    assert period.training.seconds + period.collector_s == pytest.approx(phase.seconds)
    return period.training.model_s, period.training.wait_s, period.training.start_s


@pytest.mark.parametrize(
    ("times", "profiled_s", "paging_s", "expected"),
    [
        ((2, 7, 1), 10, 4, (2, 4.2, 0.6)),
        ((2, 7, 1), 5, 2, (2, 5.6, 0.8)),
        ((2, 7, 1), 10, 0, (2, 7, 1)),
    ],
)
def test_a_job_that_is_profiled_throughout_does_not_wait_for_paging(times, profiled_s, paging_s, expected):
    assert corrected(Phase(100, *times), profiled_s, paging_s) == pytest.approx(expected)


def test_a_job_with_an_unprofiled_epoch_is_judged_by_that():
    periods = (Period(n, n + 10, n, 1, Phase(100, 2, 8), profiled_s=10 * (n == 2)) for n in (2, 3))
    ledger = without_profiling(Ledger("host", 20, periods=tuple(periods), paging_s=4))
    assert [period.training.wait_s for period in ledger.periods] == [8, 8]


def test_paging_is_taken_off_the_costliest_stage():
    measured = pipeline(prefetched(mapped(mapped(source(), 90), 10, wait_share=0)), step_ms=100, wait_ms=98)
    model = Forecast(replace(measured, context=Context(cores=8, paging_share=0.4))).recorded
    light, heavy = sorted(work.own_ns / MS for work in model.work.walk())[-2:]
    assert (light, heavy) == pytest.approx((9.5, 50.5), abs=0.5)
