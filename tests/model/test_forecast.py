"""The fit and the forecasts, on pipelines whose answers can be worked out by hand."""

import pytest

from tests.described import MS, mapped, pipeline, prefetched, source
from tfdata_doctor.model.calibrate import fit
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.model.throughput import CPU_EFFICIENCY, Resource
from tfdata_doctor.rules.catalog.add_prefetch import AddPrefetch
from tfdata_doctor.rules.engine import ranked
from tfdata_doctor.rules.rule import Case
from tfdata_doctor.rules.threads import Parallelize


def slow_map(cores=8, traced_ms=40):
    stage = mapped(source(), traced_ms)
    return stage, pipeline(prefetched(stage), step_ms=40, wait_ms=30, cores=cores)


@pytest.mark.parametrize("traced_ms", [32, 40, 50])
def test_the_fit_makes_the_costs_add_up_to_the_step_that_was_seen(traced_ms):
    stage, described = slow_map(traced_ms=traced_ms)
    model = fit(described, 8).model
    assert (model.step_ns(), model.model_ns) == pytest.approx((40 * MS, 10 * MS), rel=0.01)
    assert model.limit().stage == stage.id


def test_input_that_keeps_up_is_not_stretched_to_fill_the_step():
    model = fit(pipeline(prefetched(mapped(source(), 2)), step_ms=40, wait_ms=0), 8).model
    assert model.supply().ns == pytest.approx(2 * MS, rel=0.01)
    assert model.limit().resource is Resource.MODEL


@pytest.mark.parametrize(
    ("cores", "width", "speedup", "limit"),
    [(8, 2, 2, Resource.STAGE), (8, 8, 4, Resource.MODEL), (2, 8, 2 * CPU_EFFICIENCY, Resource.CPU)],
)
def test_a_gain_ends_at_the_next_limit(cores, width, speedup, limit):
    stage, described = slow_map(cores)
    prediction = Forecast(described).predict(Parallelize(stage, width).effect)
    assert (prediction.speedup, prediction.next_limit.resource) == (pytest.approx(speedup, rel=0.01), limit)


def test_the_ceiling_and_the_cores_that_reach_it():
    forecast = Forecast(slow_map()[1])
    assert (forecast.ceiling, forecast.cores_needed) == pytest.approx((4, 4 / CPU_EFFICIENCY), rel=0.01)


def test_the_narrowest_width_that_reaches_the_model_is_chosen():
    stage, described = slow_map()
    assert Forecast(described).smallest_width(lambda n: Parallelize(stage, n).effect, range(2, 9)) == 4


def test_a_pipeline_with_no_trace_gets_findings():
    stage = mapped(source(), 10)
    described = pipeline(stage, step_ms=20, wait_ms=10)
    candidates, _ = ranked(Case(described, Forecast(described)))
    gains = {one.advice.fix: one.prediction.speedup for one in candidates}
    assert gains[AddPrefetch(stage)] == pytest.approx(2, rel=0.01)
    assert gains[Parallelize(stage, 8)] == pytest.approx(2, rel=0.01)
