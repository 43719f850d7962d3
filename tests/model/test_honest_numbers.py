"""Shared cores, recorded CPU time, the profiler's own cost, and what widens a range."""

from dataclasses import replace

import pytest

from tests.described import MS, mapped, pipeline, prefetched, source
from tfdata_doctor.analysis import verdict
from tfdata_doctor.analysis.describe import describe
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.context import CallSite, Context, PythonUse
from tfdata_doctor.ledger import Phase, Reader
from tfdata_doctor.model.calibrate import OTHER_EVENT_NS
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.model.throughput import CPU_EFFICIENCY
from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.pipeline.stage import Cost, Role, Stage
from tfdata_doctor.result import CpuSample
from tfdata_doctor.rules import engine
from tfdata_doctor.rules.cache_fixes import COPYING_NS, AddCache
from tfdata_doctor.rules.catalog.vectorize_map import Vectorize
from tfdata_doctor.rules.job import JobLoop
from tfdata_doctor.rules.moves import StallFirst
from tfdata_doctor.rules.rule import Case
from tfdata_doctor.rules.threads import Parallelize, ReadAtOnce
from tfdata_doctor.trace.runs import HostFiles


def recorded(process, host=None, cores=2):
    return Context(cores=cores, host_cpus=cores, cpu=(CpuSample(1.0, process, host or process),))


def notes(measured):
    return " ".join(verdict.notes(measured, Forecast(measured)))


def width(prediction):
    return prediction.high / prediction.low


@pytest.mark.parametrize(("accelerator", "ceiling"), [(False, 4), (True, 2)])
def test_a_model_on_the_inputs_cores_gains_from_having_them_alone(accelerator, ceiling):
    """Two threads decode beside the model's two, so the model runs at half its pace."""
    stage = mapped(source(), 80, parallelism=2, asynchronous=True)
    measured = pipeline(prefetched(stage), step_ms=40, wait_ms=20, cores=2)
    measured = replace(measured, model_cpu_ns=10 * MS, has_accelerator=accelerator)
    forecast = Forecast(measured)
    assert (forecast.ceiling, forecast.speedup(AddCache(stage).effect)) == pytest.approx(
        (ceiling,) * 2, rel=0.02
    )
    assert ("costs it about 10 ms a step" in notes(measured)) != accelerator


@pytest.mark.parametrize(
    ("step_ms", "stall_ms", "slowed"),
    [(20, 0, True), (100, 0, False), (20, 8, False)],
    ids=["fits the model's turns", "more than the model can have used", "used in a stall"],
)
def test_unexplained_cpu_use_is_the_models_only_if_it_can_be(step_ms, stall_ms, slowed):
    """A model of 10 ms shows no ops, as in PyTorch. One thread of input runs beside it."""
    stage = mapped(source(), step_ms)
    measured = pipeline(prefetched(stage), step_ms=step_ms, wait_ms=step_ms - 10)
    measured.loop.stall[:] = stall_ms * MS
    forecast = Forecast(replace(measured, context=recorded(1.65)))
    assert forecast.fit.contention.likely_ns == pytest.approx(slowed * 10 * MS / 3)


@pytest.mark.parametrize(("stall_ms", "slowed_ms"), [(0, 10 / 3), (10, 0)], ids=["all along", "in a stall"])
def test_only_work_that_runs_beside_the_model_slows_it(stall_ms, slowed_ms):
    """Two threads work in the first half of each step. Only of a stall is it known that the model waits."""
    stage = mapped(source(), 20, parallelism=2, asynchronous=True)
    starts = stage.function.calls.start
    stage.function = stage.function._replace(calls=Spans(starts, starts + 10 * MS))
    measured = pipeline(prefetched(stage), step_ms=20, wait_ms=10, cores=2)
    measured.loop.stall[:] = stall_ms * MS
    contention = Forecast(replace(measured, model_cpu_ns=15 * MS)).fit.contention
    assert contention.likely_ns == pytest.approx(slowed_ms * MS)


@pytest.mark.parametrize(
    ("context", "gain", "low"),
    [(recorded(1.0), 2 * CPU_EFFICIENCY, 1.5), (recorded(0.05), 5, 3.5), (Context(cores=2), 5, 1.3)],
    ids=["inflating", "waiting", "not recorded"],
)
def test_recorded_cpu_time_tells_whether_a_reader_waits(context, gain, low):
    reader = Stage(Role.FILE, inner=True, cost=Cost(own_ns=40 * MS))
    files = Stage(Role.INTERLEAVE, inputs=[reader])
    measured = replace(pipeline(prefetched(files), step_ms=40, wait_ms=36), context=context)
    prediction = Forecast(measured).predict(ReadAtOnce(files, reader, 5).effect)
    assert prediction.speedup == pytest.approx(gain, rel=0.02)
    assert low < prediction.low < 1.2 * low


@pytest.mark.parametrize(("host", "withheld"), [(4.0, True), (1.0, False)])
def test_no_gain_is_promised_from_cores_that_others_fill(host, withheld):
    stage = mapped(source(), 40)
    measured = replace(pipeline(prefetched(stage), 40, 36), context=recorded(0.8, host, cores=4))
    forecast = Forecast(measured)
    assert forecast.predict(Parallelize(stage, 4).effect).needs_cores == withheld
    assert not forecast.predict(AddCache(stage).effect).needs_cores
    assert ("gains that need more cores are left out" in notes(measured)) == withheld


@pytest.mark.parametrize(("events", "step_ms"), [(10_000, 14), (10, 50)])
def test_the_unprofiled_pace_is_used_as_far_as_events_can_explain_it(events, step_ms):
    cost = Cost(own_ns=50 * MS, function_calls=1, function_ns=50 * MS, function_events=events)
    measured = pipeline(prefetched(mapped(source(), 50, cost=cost)), step_ms=50, wait_ms=48)
    measured = replace(measured, context=Context(cores=8, unprofiled_step_s=0.014))
    assert Forecast(measured).ceiling == pytest.approx(step_ms / 2, rel=0.02)
    assert "50 ms with the profiler on, and 14 ms without it" in notes(measured)


@pytest.mark.parametrize(("role", "step_ms"), [("training", 14), ("validation", 42.7)])
def test_a_job_that_ends_with_its_window_has_its_unprofiled_pace_from_the_ledger(role, step_ms):
    cost = Cost(own_ns=50 * MS, function_calls=1, function_ns=50 * MS, function_events=10_000)
    measured = pipeline(prefetched(mapped(source(), 50, cost=cost)), step_ms=50, wait_ms=48)
    job = JobLoop(role, Reader(quick_step_s=0.002), Phase(100, 0.2, 1.2), 1.4, 1, None, 0)
    found = describe(measured, HostFiles("run", "host", (), None), Options(), job)
    assert found.ceiling_speedup == pytest.approx(step_ms / 2, rel=0.02)


@pytest.mark.parametrize(("record_bytes", "cpu_ms"), [(1_000, 0.03), (50_000_000, 15.03)])
def test_copying_a_records_bytes_is_computing(record_bytes, cpu_ms):
    reader = Stage(Role.FILE, cost=Cost(own_ns=40 * MS, calls=1), element_bytes=record_bytes)
    forecast = Forecast(pipeline(prefetched(reader), step_ms=40, wait_ms=36))
    assert forecast.fit.measured_cpu_ns == pytest.approx(cpu_ms * MS, rel=0.02)


def test_a_window_of_a_timed_job_has_its_ceiling_and_its_gains_from_one_step():
    cost = Cost(own_ns=20 * MS, function_calls=1, function_ns=20 * MS, function_events=10_000)
    stage = mapped(source(), 20, cost=cost)
    bare = pipeline(prefetched(stage), step_ms=20, wait_ms=18)
    in_a_job = Forecast(replace(bare, quick_step_s=0.002))
    assert in_a_job.ceiling == pytest.approx(in_a_job.speedup(AddCache(stage).effect), rel=0.05)
    assert Forecast(bare).ceiling == pytest.approx(10, rel=0.02)


def test_a_step_that_the_stages_do_not_explain_widens_the_range():
    def predicted(traced_ms):
        stage = mapped(source(), traced_ms)
        measured = pipeline(prefetched(stage), step_ms=60, wait_ms=58)
        return Forecast(measured).predict(Parallelize(stage, 4).effect), notes(measured)

    (explained, quiet), (unexplained, said) = predicted(60), predicted(10)
    assert width(unexplained) == pytest.approx(4 * width(explained), rel=0.05)
    assert "only to within 2.0×" in said
    assert "only to within" not in quiet


@pytest.mark.parametrize("holds_gil", [False, True])
def test_the_small_last_batch_of_a_short_epoch_is_not_taken_for_the_models_own_pace(holds_gil):
    stage = mapped(source(), 90, parallelism=2, asynchronous=True)
    measured = pipeline(prefetched(stage), step_ms=100, wait_ms=0, context=recorded(1.9))
    measured = replace(measured, loop=measured.loop._replace(holds_gil=holds_gil))
    measured.loop.fresh[::5] = True
    whole = Forecast(measured).ceiling
    measured.loop.time[4:-1:5] = 20 * MS
    assert Forecast(measured).ceiling <= whole * 1.1  # The input has more of the shorter mean step.


def test_uneven_steps_widen_the_range():
    stage = mapped(source(), 40)
    even, uneven = (pipeline(prefetched(stage), step_ms=40, wait_ms=36) for _ in range(2))
    for values in (uneven.loop.time, uneven.loop.wait):
        values[:20] += 18 * MS
        values[20:] -= 18 * MS
    narrow, wide = (Forecast(one).predict(Parallelize(stage, 2).effect) for one in (even, uneven))
    assert width(wide) > 1.2 * width(narrow)


@pytest.mark.parametrize(
    ("quick_ms", "cores", "gain"), [(None, 2, 8), (2, 2, 20), (0.01, 2, 40), (2, 16, 8)], ids=str
)
def test_on_full_cores_a_cache_also_gives_the_model_its_quickest_pace_back(quick_ms, cores, gain):
    stage = mapped(source(), 76, parallelism=2, asynchronous=True)
    measured = pipeline(prefetched(stage), step_ms=40, wait_ms=35, context=recorded(1.9, cores=cores))
    forecast = Forecast(replace(measured, quick_step_s=quick_ms and quick_ms / 1000))
    assert (forecast.ceiling, forecast.speedup(AddCache(stage).effect)) == pytest.approx(
        (gain,) * 2, rel=0.05
    )


@pytest.mark.parametrize(("host", "ceiling"), [(2.0, 20), (0.9, 8)])
def test_a_model_is_also_slowed_on_the_cores_that_other_processes_leave(host, ceiling):
    stage = mapped(source(), 76, parallelism=2, asynchronous=True)
    measured = pipeline(prefetched(stage), step_ms=40, wait_ms=35, context=recorded(0.9, host))
    assert Forecast(replace(measured, quick_step_s=0.002)).ceiling == pytest.approx(ceiling, rel=0.05)


@pytest.mark.parametrize(("steps", "holds_gil"), [(1, False), (40, True)])
def test_the_quickest_pace_counts_in_a_short_window_and_under_the_gil(steps, holds_gil):
    measured = pipeline(prefetched(mapped(source(), 100)), step_ms=100, wait_ms=75, cores=2)
    arrays = {name: getattr(measured.loop, name)[:steps] for name in ("time", "wait", "stall", "fresh")}
    loop = measured.loop._replace(holds_gil=holds_gil, **arrays)
    assert Forecast(replace(measured, loop=loop, quick_step_s=0.01)).ceiling == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(("cores", "is_advised"), [(2, True), (16, False)])
def test_a_jobs_window_in_which_the_model_is_only_slowed_has_advice(cores, is_advised):
    stage = mapped(source(), 20, parallelism=2, asynchronous=True)
    measured = pipeline(prefetched(stage), step_ms=20, wait_ms=0.5, cores=cores)
    measured = replace(measured, model_cpu_ns=19 * MS)
    job = JobLoop("training", Reader(), Phase(50, 1.0), 1, 2, 25, 0)
    candidates, _ = engine.ranked(Case(measured, Forecast(measured), job))
    assert ("cache" in [one.rule.id for one in candidates]) == is_advised


@pytest.mark.parametrize(("epochs", "is_open"), [(1, True), (2, False)])
def test_a_second_epoch_is_no_condition_once_it_has_been_seen(epochs, is_open):
    measured = pipeline(prefetched(mapped(source(), 20)), step_ms=20, wait_ms=15)
    job = JobLoop("training", Reader(), Phase(50, 0.25, 0.75), 1, epochs, 25, 0)
    candidates, _ = engine.ranked(Case(measured, Forecast(measured), job))
    cache = next(one for one in candidates if one.rule.id == "cache")
    assert ("there is a second epoch" in cache.advice.conditions) == is_open


@pytest.mark.parametrize(("process_cores", "gain"), [(0.55, 3.8), (1.7, 1.2)])
def test_workers_gain_little_where_a_library_already_fills_the_cores(process_cores, gain):
    site = CallSite("PyDataset", "PyDataset", "train.py", 17, python=PythonUse(40, 4.0, 2.0, False, 2))
    stage = Stage(Role.GENERATOR, sites=(site,), cost=Cost(own_ns=100 * MS), wait_share=1.0)
    context = Context(cores=2, cpu=(CpuSample(4, process_cores, process_cores),))
    measured = pipeline(prefetched(stage), step_ms=100, wait_ms=95, context=context)
    job = JobLoop("training", Reader(sites=(site,)), Phase(40, 0.2, 3.8), 4, 2, 20, 0)
    candidates, _ = engine.ranked(Case(measured, Forecast(measured), job))
    workers = next(one for one in candidates if one.rule.id == "parallelize-pydataset")
    assert workers.prediction.speedup == pytest.approx(gain, rel=0.05)


def test_dealing_shuffled_batches_again_costs_a_copy_of_them():
    rows = Stage(Role.SHUFFLE, ("shuffle",), [source()])
    batches = Stage(Role.BATCH, ("batch",), [rows], parameters={"batch_size": 8})
    stage = mapped(batches, 80, element_bytes=50_000_000)
    forecast = Forecast(pipeline(prefetched(stage), step_ms=80, wait_ms=79))
    gains = [forecast.speedup(AddCache(stage, is_evaluated=kept).effect) for kept in (False, True)]
    assert gains == pytest.approx([80 * MS / (COPYING_NS * 50_000_000), 80], rel=0.1)


def filled_once(context, role=Role.SHUFFLE, api="shuffle"):
    """A shuffle fills for 2 s, and then serves all 40 steps of the capture. An epoch has 100."""
    cost = Cost(own_ns=20 * MS, function_calls=1, function_ns=20 * MS, function_events=10_000)
    stage = mapped(source(), 20, cost=cost)
    shuffle = Stage(role, (api,), [stage], burst_wait_ns=2000 * MS)
    measured = pipeline(prefetched(shuffle), step_ms=10, wait_ms=0, context=context)
    for values in (measured.loop.time, measured.loop.wait, measured.loop.stall):
        values[0] += 2000 * MS
    measured.loop.fresh[0] = True
    return Forecast(measured), stage


def test_a_fill_counts_only_for_the_steps_that_were_captured():
    forecast, stage = filled_once(Context(cores=8))
    left_ms = 20 - 10_000 * OTHER_EVENT_NS / MS
    assert forecast.speedup(AddCache(stage).effect) == pytest.approx((10 + left_ms) / 10, rel=0.02)


def test_a_skip_counts_in_full_because_it_leaves_nothing_for_later_steps():
    forecast, stage = filled_once(Context(cores=8), Role.OTHER, "skip")
    left_ms = 50 * (1 - 10_000 * OTHER_EVENT_NS / (20 * MS))
    assert forecast.speedup(AddCache(stage).effect) == pytest.approx((10 + left_ms) / 10, rel=0.02)


def test_a_shuffle_that_moves_spares_all_of_its_fill_but_one_step():
    forecast, stage = filled_once(Context(cores=8))
    shuffle = next(stage.above())
    (before,), (after,) = (
        [stall.ns for stall in model.stalls if stall.stage == shuffle.id]
        for model in (forecast.base, StallFirst(shuffle, (stage,)).effect(forecast.base))
    )
    assert after / before == pytest.approx(1 / 100, abs=0.005)


def test_the_pace_of_steps_from_a_full_buffer_says_nothing_of_the_fill():
    timed, untimed = (filled_once(Context(cores=8, unprofiled_step_s=pace))[0] for pace in (0.005, None))
    assert timed.base.step_ns() == untimed.base.step_ns()


def test_steps_from_a_full_buffer_get_the_cores_back_too():
    forecast, stage = filled_once(Context(cores=8))
    calm = forecast.base
    slowed = calm._replace(contention=0.4, contending_ns=calm.cpu_ns())
    assert slowed.step_ns() == calm.step_ns()
    calm_ns, slowed_ns = (AddCache(stage).effect(model).step_ns() for model in (calm, slowed))
    assert calm_ns - slowed_ns == pytest.approx(0.4 * 10 * MS, rel=0.01)


@pytest.mark.parametrize(("unbatches", "batch_ms"), [(False, 1), (True, 20)])
def test_a_batch_of_lines_costs_less_than_one_of_their_columns(unbatches, batch_ms):
    parsing = mapped(source(), 20, parameters={"types": "float " * 20})
    batch = Stage(Role.BATCH, ("batch",), [parsing], cost=Cost(own_ns=20 * MS), parameters={"batch_size": 8})
    forecast = Forecast(pipeline(prefetched(batch), step_ms=40, wait_ms=39))
    after = Vectorize(parsing, unbatches).effect(forecast.base)
    assert after.find(batch.id).own_ns == pytest.approx(batch_ms * MS, rel=0.02)


def test_a_model_that_the_profiled_input_slowed_does_not_make_that_input_look_free():
    """With no profiler a whole step is quicker than the model alone was in the window."""
    cost = Cost(own_ns=60 * MS, function_calls=1, function_ns=60 * MS, function_events=10_000)
    stage = mapped(source(), 60, cost=cost, parallelism=2, asynchronous=True)
    context = Context(cores=2, unprofiled_step_s=0.018)
    measured = replace(pipeline(stage, step_ms=34, wait_ms=14, context=context), quick_step_s=0.005)
    fitted = Forecast(measured).base
    assert fitted.step_ns() == pytest.approx(18 * MS, rel=0.02)
    assert fitted.cpu_ns() > 20 * MS


def test_an_epochs_new_iterator_is_shared_by_all_the_steps_that_its_fill_serves():
    measured = filled_once(Context(cores=8))[0].pipeline
    remade = replace(measured, loop=measured.loop._replace(remaking_ns=100 * MS))
    assert Forecast(remade).base.fixed_ns == pytest.approx(100 * MS / 100, rel=0.1)


def test_a_full_cache_spares_a_new_iterator_the_functions_before_it():
    decode = mapped(source(), 30)
    augment = mapped(decode, 1)
    for stage, kinds in ((decode, "abc"), (augment, "d")):
        stage.function = stage.function._replace(ops=dict.fromkeys(kinds, 1.0))
    model = Forecast(pipeline(prefetched(augment), step_ms=31, wait_ms=21)).base._replace(fixed_ns=10 * MS)
    assert [AddCache(stage).effect(model).fixed_ns for stage in (decode, augment)] == pytest.approx(
        [4 * MS, 2 * MS]
    )


def test_a_pause_at_an_epochs_end_leaves_the_model_and_the_new_iterator_their_own_times():
    measured = pipeline(prefetched(mapped(source(), 30)), step_ms=30, wait_ms=20)
    measured.loop.time[19] += (5000 + 400) * MS
    measured.loop.fresh[20] = True
    measured = replace(measured, loop=measured.loop._replace(remaking_ns=400 * MS))
    job = JobLoop("training", Reader(), Phase(100, 1.0, 2.0), 3.0, 5, 20, 0)
    found = describe(measured, HostFiles("run", "host", (), None), Options(), job)
    assert (found.step_ms, found.ceiling_speedup) == pytest.approx((30 + 400 / 40, 40 / 10), rel=0.02)
