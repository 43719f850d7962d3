"""The verdict of a whole job, from its ledger and its windows."""

import dataclasses
import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import described
from tests.jobs import JOB, epoch, ledger_of, store, window
from tests.report.command import doctor
from tests.report.support import sample, validate
from tests.support import SAMPLES
from tfdata_doctor import TfdataDoctorError, diagnose, ledger
from tfdata_doctor.analysis import describe, gather
from tfdata_doctor.analysis.job import diagnose_job, gains
from tfdata_doctor.analysis.job.roles import loops_of
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.context import CallSite, DataUse, PythonUse, Reading, SourceFile
from tfdata_doctor.edits.unified import Diff, Rewritten
from tfdata_doctor.ledger import Phase, Reader
from tfdata_doctor.report.advice import advice_for
from tfdata_doctor.result import Pause, Plan

CACHES = Reader("train.py:9", caches=True)
STALLED = Phase(10, 1.0, wait_s=5.0)


def job_of(*periods, **fields):
    return diagnose_job(ledger_of(*periods, **fields), JOB, [], Options())[0]


@pytest.mark.parametrize(
    ("periods", "fields", "lost"),
    [
        pytest.param([epoch(start_s=9), epoch(start_s=2), epoch(start_s=2)], {}, 0.25, id="epoch starts"),
        pytest.param([epoch(start_s=s) for s in (2, 2, 30, 2)], {}, 0.25, id="one slow start among many"),
        pytest.param([epoch(start_s=30, compile_s=9)], {}, 0, id="the only start"),
        pytest.param([epoch(), epoch(), epoch(wait_s=12)], {}, 0.5, id="a later slowdown"),
        pytest.param([epoch(validation=STALLED)] * 3, {}, 5 / 12, id="validation"),
        pytest.param([epoch(), epoch(), epoch(validation=STALLED)], {}, 0, id="a final test"),
        pytest.param([epoch(restart_s=6)], {}, 0.5, id="an iterator for each step"),
        pytest.param([epoch(wait_s=50), epoch()], {"training": CACHES}, 0, id="a cache's first fill"),
        pytest.param(
            [epoch(wait_s=50), epoch(1.2, steps=20)],
            {"training": CACHES, "last_epoch_ended": False},
            0,
            id="just after that fill",
        ),
        pytest.param(
            [epoch(wait_s=50), epoch(wait_s=50), epoch(wait_s=2), epoch(wait_s=2)],
            {"training": CACHES, "stretches": True},
            0.25,
            id="a cache before an endless repeat",
        ),
        pytest.param([epoch(validation=STALLED)], {"validation": CACHES}, 0, id="validation fills a cache"),
        pytest.param(
            [epoch(start_s=2), epoch(0.6, steps=10, start_s=2)],
            {"last_epoch_ended": False, "finished": False},
            0.25,
            id="an epoch that has just begun",
        ),
    ],
)
def test_the_verdict_is_of_the_recurring_time(periods, fields, lost):
    job = job_of(*periods, **fields)
    assert job.input_wait_fraction == pytest.approx(lost, abs=1e-5)
    assert job.verdict == ("input_bound" if lost else "not_input_bound")
    assert job.ceiling_speedup == pytest.approx(1 / (1 - lost), abs=0.01)


SECONDS = st.sampled_from([0.0, 0.5, 7.0])
PHASES = st.builds(Phase, st.sampled_from([0, 1, 50]), SECONDS, SECONDS, SECONDS, SECONDS, SECONDS)
PERIODS = st.builds(
    ledger.Period,
    *[st.just(1)] * 4,
    PHASES,
    st.none() | PHASES,
    st.lists(st.builds(Pause, SECONDS, st.just(2)), max_size=2).map(tuple),
    SECONDS,
)


@given(st.lists(PERIODS, min_size=1, max_size=4), st.booleans(), st.booleans(), st.booleans())
def test_no_second_is_counted_twice(periods, stretches, ended, caches):
    """The end is what remains of the wall clock, and it cannot be less than the ledger's own."""
    job = job_of(*periods, stretches=stretches, last_epoch_ended=ended, training=Reader(caches=caches))
    assert job.recurring.seconds + sum(dataclasses.astuple(job.once)) == pytest.approx(job.wall_s)
    assert job.once.closing_s >= 1 - 1e-5


@pytest.mark.parametrize(("later_wait_s", "cost_s"), [(2, 4), (20, 1)])
def test_what_the_profiler_added_is_the_collectors_time(tmp_path, later_wait_s, cost_s):
    profiled = dataclasses.replace(epoch(7, wait_s=5), profiled_s=8)
    job = diagnose(store(tmp_path, ledger_of(epoch(), profiled, epoch(wait_s=later_wait_s)))).job
    assert (job.once.collector_s, job.recurring.seconds) == (cost_s, 18 + later_wait_s - cost_s)


@pytest.mark.parametrize(("further", "wait_s"), [((), 4), ((window("healthy", "slowdown", 25),), 7)])
def test_a_last_epoch_that_a_diagnosis_disturbed_gets_the_pace_of_the_one_before(tmp_path, further, wait_s):
    """Unless a window was opened for it, since it had become slow by itself."""
    disturbed = dataclasses.replace(epoch(wait_s=5), profiled_s=8)
    job = ledger_of(epoch(wait_s=2), epoch(wait_s=2), disturbed)
    assert diagnose(store(tmp_path, job, window("healthy"), *further)).job.recurring.wait_s == wait_s


@pytest.mark.parametrize(("further", "wait_s"), [((), 6), ((window("healthy", "slowdown", 25),), 10)])
def test_a_job_that_was_profiled_in_every_epoch_gets_the_pace_of_its_quickest(tmp_path, further, wait_s):
    job = ledger_of(*(replace(epoch(wait_s=seconds), profiled_s=8) for seconds in (1, 2, 5, 3)))
    assert diagnose(store(tmp_path, job, window("healthy"), *further)).job.recurring.wait_s == wait_s


@pytest.mark.parametrize(("wait_s", "share"), [(1, 0), (16, 0.05)])
def test_a_model_that_mostly_waits_gets_its_quickest_pace_back_without_sharing_a_core(wait_s, share):
    seen = replace(sample("sequential_map").pipelines[0], step_ms=200, wait_ms=160, contention_ms=0)
    job = ledger_of(*[epoch(4, wait_s=wait_s)] * 2, training=Reader(quick_step_s=0.03))
    assert gains.slowing(loops_of(job)["training"], seen) == pytest.approx(share)


@pytest.mark.parametrize(("holds_gil", "share"), [(False, 0), (True, 0.2)])
def test_a_model_that_waits_for_the_gil_gets_its_quickest_pace_back(holds_gil, share):
    seen = replace(sample("sequential_map").pipelines[0], step_ms=50, wait_ms=10, contention_ms=0)
    job = ledger_of(*[epoch(4, wait_s=1)] * 2, training=Reader(quick_step_s=0.03))
    slowed = gains.slowing(loops_of(job)["training"], replace(seen, holds_gil=holds_gil))
    assert slowed == pytest.approx(share)


def test_a_week_of_epochs_is_merged_without_losing_time():
    job = job_of(*[epoch(wait_s=2)] * 3000)
    assert len(job.periods) <= 122
    assert sum(period.times.wait_s for period in job.periods) == pytest.approx(6000)
    assert [period.epochs for period in job.periods if not period.recurs] == [1]


def test_each_loop_has_one_pipeline_from_the_window_that_explains_it_and_the_costliest_leads(tmp_path):
    periods = [epoch(validation=STALLED), epoch(validation=STALLED), epoch(wait_s=3, validation=STALLED)]
    windows = window("healthy"), window("slow_source", "slowdown"), window("sequential_map", "validation")
    found = diagnose(store(tmp_path, ledger_of(*periods), *windows))
    assert [(one.name, one.window, one.verdict) for one in found.pipelines] == [
        ("validation", "validation", "input_bound"),
        ("training", "slowdown", "input_bound"),
    ]
    assert [one.job_wait_fraction for one in found.pipelines] == pytest.approx([10 / 27, 3 / 27], abs=1e-5)
    assert found.pipelines[0].bottleneck == sample("sequential_map").pipelines[0].bottleneck
    assert found.warnings == ()
    validate(found.to_dict())
    found.save(tmp_path / "report.json")
    assert diagnose(tmp_path / "report.json") == found


def test_a_gain_is_of_an_epoch_with_its_validation(tmp_path):
    alone = sample("sequential_map").pipelines[0]
    job = ledger_of(*[epoch(2, wait_s=6, validation=Phase(10, 4.0))] * 3)
    pipeline = diagnose(store(tmp_path, job, window("sequential_map"))).pipelines[0]
    before = alone.findings[0]
    (after,) = (one for one in pipeline.findings if one.rule == before.rule)
    removed = (1 - 1 / before.predicted_speedup) / (1 - 1 / alone.ceiling_speedup)
    assert after.predicted_speedup == pytest.approx(12 / (12 - 6 * removed), abs=0.05)
    assert after.speedup_range[0] <= after.predicted_speedup <= after.speedup_range[1]


@pytest.mark.parametrize(
    ("slowed", "validation", "is_advised"),
    [(0.8, STALLED, True), (0, STALLED, False), (0.3, None, True), (0.2, None, False)],
)
def test_an_input_that_only_slows_the_model_is_advised_on_if_the_job_loses_enough(
    slowed, validation, is_advised
):
    seen = sample("sequential_map").pipelines[0]
    seen = replace(seen, role="training", contention_ms=slowed * (seen.step_ms - seen.wait_ms))
    job, pipelines = diagnose_job(ledger_of(*[epoch(18, validation=validation)] * 3), JOB, [seen], Options())
    assert (job.verdict == "input_bound") == bool(is_advised or validation)
    first = min(pipelines, key=gather._place)
    assert (first.role == "training" and bool(first.findings)) == is_advised
    assert ("takes the model's cores" in pipelines[0].summary) == is_advised
    most = 1 / (1 - slowed * 18 / (24 if validation else 18))
    assert all(1.2 < one.predicted_speedup <= most for one in first.findings[:1])


def test_what_a_slowed_model_gains_counts_though_the_window_shows_none_of_the_jobs_waiting():
    seen = sample("sequential_map").pipelines[0]
    seen = replace(seen, role="training", contention_ms=0.5 * (seen.step_ms - seen.wait_ms))
    job = ledger_of(*[epoch(18, wait_s=0.2, start_s=1.5)] * 3)
    with_waits, without = (
        diagnose_job(job, JOB, [replace(seen, steady_wait_fraction=share)], Options())[1][0].findings[0]
        for share in (0.5, 0)
    )
    assert without.predicted_speedup == pytest.approx(with_waits.predicted_speedup, rel=0.1)


@pytest.mark.parametrize(("contention_ms", "share"), [(10, 0.75), (1, 0.05)])
def test_the_ledger_says_how_much_a_clearly_slowed_model_loses(contention_ms, share):
    seen = replace(sample("sequential_map").pipelines[0], step_ms=30, wait_ms=10, contention_ms=contention_ms)
    job = ledger_of(epoch(4), epoch(4), training=Reader(quick_step_s=0.01))
    assert gains.slowing(loops_of(job)["training"], seen) == pytest.approx(share)


@pytest.mark.parametrize(("quick_share", "verdict"), [(0.9, "not_input_bound"), (0.6, "input_bound")])
def test_a_job_that_never_waits_is_input_bound_only_if_its_model_was_timed_quicker(quick_share, verdict):
    seen = sample("sequential_map").pipelines[0]
    seen = replace(seen, role="training", step_ms=100, wait_ms=0, contention_ms=50)
    steps = epoch().training.steps
    reader = Reader(quick_step_s=0.1 * quick_share)
    job, _ = diagnose_job(ledger_of(*[epoch(0.1 * steps)] * 3, training=reader), JOB, [seen], Options())
    assert (job.verdict, job.ceiling_speedup) == (verdict, pytest.approx(1 / quick_share, abs=0.01))


def test_no_gain_is_promised_from_waiting_that_the_window_lacks(tmp_path):
    job = ledger_of(*[epoch(0.3, start_s=0.15, wait_s=0.3)] * 3)
    pipeline = diagnose(store(tmp_path, job, window("late_shuffle_every_epoch", "epoch start"))).pipelines[0]
    assert "shuffle-fill" in [finding.rule for finding in pipeline.findings]
    # The window waits only at its starts. All of those would give 1.25, and all of the job's waiting 2.5.
    assert all(1.1 < finding.predicted_speedup <= 1.25 for finding in pipeline.findings)


def test_waiting_at_epoch_starts_is_gained_back_where_one_iterator_serves_every_epoch(tmp_path):
    def gain(folder, **lost):
        job = ledger_of(*[epoch(2, steps=1000, **lost)] * 3)
        found = diagnose(store(tmp_path / folder, job, window("sequential_map", epoch_starts=3)))
        assert found.pipelines[0].startup_ms == 0
        return found.pipelines[0].findings[0].predicted_speedup

    assert 1.5 < gain("a", start_s=6) == pytest.approx(gain("b", wait_s=6), rel=0.05)


@pytest.mark.parametrize("trace", ["sequential_map", "cache_still_filling"])
def test_a_healthy_job_gets_no_advice_from_a_window_that_waited(tmp_path, trace):
    job = ledger_of(epoch(wait_s=50), epoch(), epoch(), training=CACHES)
    found = diagnose(store(tmp_path, job, window(trace, fills_cache=True)))
    (pipeline,) = found.pipelines
    assert (pipeline.verdict, pipeline.findings, pipeline.bottleneck) == ("not_input_bound", (), None)
    assert "Input-bound" not in repr(found)
    assert "while a cache filled" in found.job.notes[0]


@pytest.mark.parametrize(("speedup", "is_said"), [(1.04, True), (1.5, False)])
def test_a_change_that_gains_too_little_to_see_does_not_hide_the_want_of_cores(speedup, is_said):
    seen = sample("sequential_map").pipelines[0]
    finding = replace(seen.findings[0], predicted_speedup=speedup)
    seen = replace(seen, role="training", findings=(finding,), plan=None, cores=2, cores_needed=8)
    assert ("needs about 8 cores" in advice_for(seen).closing) == is_said


def test_a_brief_first_start_is_not_taken_for_a_cache_that_fills():
    job = job_of(epoch(0.1, start_s=0.1), epoch(0.1), epoch(0.1), training=CACHES)
    assert "for data in the first epoch" in job.notes[0]


def test_a_job_that_is_still_filling_its_cache_is_not_yet_judged(tmp_path):
    job = ledger_of(epoch(wait_s=50), stretches=True, training=CACHES, finished=False)
    found = diagnose(store(tmp_path, job, window("cache_still_filling", fills_cache=True)))
    assert found.job.verdict == "inconclusive"
    assert "Input-bound" not in repr(found)
    assert "has not seen the start of a second epoch" in found.job.notes[0]


def test_waiting_that_no_window_caught_is_not_blamed_on_a_stage(tmp_path):
    found = diagnose(store(tmp_path, ledger_of(*[epoch(start_s=6)] * 3), window("healthy")))
    assert (found.job.verdict, found.pipelines[0].bottleneck) == ("input_bound", None)
    assert "No window caught" in found.pipelines[0].notes[0]


@pytest.mark.parametrize(("start_s", "first"), [(7, "validation"), (13, "training")])
def test_a_loss_with_a_known_cause_leads_unless_another_is_over_twice_as_large(tmp_path, start_s, first):
    job = ledger_of(*[epoch(start_s=start_s, validation=Phase(50, 2, wait_s=6))] * 3)
    found = diagnose(store(tmp_path, job, window("healthy"), window("slow_source", "validation", 9)))
    assert found.pipelines[0].role == first


def test_a_loop_whose_changes_gain_much_only_together_leads():
    seen = sample("sequential_map").pipelines[0]
    training = replace(
        seen, job_wait_fraction=0.02, findings=(), plan=replace(seen.plan, predicted_speedup=2)
    )
    validation = replace(seen, role="validation", job_wait_fraction=0.08, findings=(), plan=None)
    assert min(validation, training, key=gather._place) is training


def test_waiting_inside_a_graph_is_taken_from_the_windows(tmp_path):
    job = ledger_of(epoch(), epoch(), training=Reader(waits_known=False))
    assert diagnose(store(tmp_path / "blind", job)).job.verdict == "inconclusive"
    found = diagnose(store(tmp_path / "seen", job, window("sequential_map")))
    wanted = sample("sequential_map").pipelines[0].steady_wait_fraction
    assert found.job.input_wait_fraction == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(("validation_s", "cautions"), [(0.2, 0), (3.0, 1)])
def test_unseen_waiting_is_mentioned_only_where_validation_is_long_enough_to_matter(validation_s, cautions):
    job = job_of(*[epoch(validation=Phase(10, validation_s))] * 3, validation=Reader(waits_known=False))
    assert len(job.cautions) == cautions
    assert any("inside a graph" in note for note in job.notes)


def test_a_window_that_a_slow_start_used_up_takes_the_models_step_from_the_ledger():
    measured = described.pipeline(described.source(), step_ms=2004, wait_ms=2000)
    lone = measured.loop._replace(time=measured.loop.time[:1], wait=measured.loop.wait[:1])
    job = loops_of(ledger_of(epoch(1.5, start_s=2), epoch(1.5, start_s=2)))["training"]
    assert describe._with_ledger(replace(measured, loop=lone), job).loop.model_ns == 15 * described.MS


@pytest.mark.parametrize(
    ("counts", "ceiling"), [((0, 1, 0, 0, 0), 2), ((0, 0, 0, 1, 0), 1.5), ((0, 2, 0, 0, 0), 1.5)]
)
def test_one_early_compilation_does_not_recur(tmp_path, counts, ceiling):
    pauses = ([Pause(12, count, recompiles=True)] * bool(count) for count in counts)
    job = ledger_of(*(epoch(3, wait_s=3, pauses=own) for own in pauses))
    assert diagnose(store(tmp_path, job)).job.ceiling_speedup == ceiling


@pytest.mark.parametrize(
    ("place", "ceiling"),
    [
        ({"source": "train.py:9"}, 2),
        ({}, 2),
        ({"source": "train.py:12"}, 1.5),
        ({"source": "train.py:9", "callback": "ModelCheckpoint"}, 1.5),
    ],
)
def test_one_early_hiccup_does_not_recur_but_the_users_own_pause_may(tmp_path, place, ceiling):
    epochs = (epoch(3, wait_s=3, pauses=[Pause(12, 1, **place)] * (number == 1)) for number in range(5))
    job = ledger_of(*epochs, training=Reader("train.py:9"))
    assert diagnose(store(tmp_path, job)).job.ceiling_speedup == ceiling


def test_a_pydataset_is_advised_on_with_no_profile_at_all(tmp_path):
    sites = (CallSite("PyDataset", "PyDataset", "train.py", 17, python=PythonUse(100, 9.0, 0.1)),)
    reader = Reader("train.py:26", uses_tfdata=False, sites=sites)
    found = diagnose(store(tmp_path, ledger_of(epoch(3, wait_s=9), training=reader)))
    (pipeline,) = found.pipelines
    (finding,) = pipeline.findings
    assert (finding.rule, pipeline.bottleneck.source) == ("parallelize-pydataset", "train.py:17")
    assert 2 < finding.predicted_speedup <= found.job.ceiling_speedup == 4
    assert (pipeline.profiled, pipeline.steps, pipeline.timelines) == (False, 100, ())
    found.save(tmp_path / "report.json")
    assert diagnose(tmp_path / "report.json") == found


def test_a_pydatasets_stage_is_at_its_getitem_and_its_workers_are_set_where_it_is_made(tmp_path):
    use = PythonUse(100, 9.0, 0.1)
    site = CallSite("PyDataset", "PyDataset", "train.py", 17, function_line="data.py:5", python=use)
    reader = Reader("train.py:26", uses_tfdata=False, sites=(site,))
    (pipeline,) = diagnose(store(tmp_path, ledger_of(epoch(3, wait_s=9), training=reader))).pipelines
    assert (pipeline.bottleneck.source, pipeline.findings[0].source) == ("data.py:5", "train.py:17")


@pytest.mark.parametrize(
    ("cpu_s", "holds_gil", "helps"), [(7.5, True, False), (4, True, True), (7.5, False, True)]
)
def test_workers_are_not_advised_for_python_that_keeps_the_gil(tmp_path, cpu_s, holds_gil, helps):
    site = CallSite("PyDataset", "PyDataset", "train.py", 17, python=PythonUse(100, 9.0, cpu_s, holds_gil, 4))
    reader = Reader("train.py:26", uses_tfdata=False, sites=(site,))
    (pipeline,) = diagnose(store(tmp_path, ledger_of(epoch(3, wait_s=9), training=reader))).pipelines
    assert ("parallelize-pydataset" in [one.rule for one in pipeline.findings]) == helps


@pytest.mark.parametrize(
    ("shared", "reason"),
    [("", "is not here"), ("fills self.rows", "Rows fills self.rows, which threads would")],
)
def test_advice_on_a_pydataset_that_has_no_patch_says_why(tmp_path, shared, reason):
    site = CallSite(
        "PyDataset", "PyDataset", "train.py", 17, function="Rows", span=(17, 0, 17, 6), shared=shared
    )
    reader = Reader("train.py:26", uses_tfdata=False, sites=(site,))
    job = ledger_of(epoch(3, wait_s=9), training=reader, files=(SourceFile("train.py", ""),))
    finding = diagnose(store(tmp_path, job)).pipelines[0].findings[0]
    assert (finding.rule, finding.patch) == ("parallelize-pydataset", None)
    assert reason in finding.advice


@pytest.mark.parametrize(("shapes", "rules"), [(60, ["fixed-shapes"]), (2, [])])
def test_recompiling_for_many_shapes_is_a_finding_of_a_job_that_does_not_wait(tmp_path, shapes, rules):
    job = ledger_of(epoch(2, pauses=[Pause(6, 60, recompiles=True)]), training=Reader(shapes=shapes))
    found = diagnose(store(tmp_path, job))
    assert found.job.verdict == "not_input_bound"
    assert [(one.rule, one.predicted_speedup) for one in found.pipelines[0].findings] == [
        (rule, pytest.approx(4, abs=0.1)) for rule in rules
    ]


def test_a_job_is_one_run_however_it_is_named(tmp_path):
    logdir = store(
        tmp_path / "logs",
        ledger_of(*[epoch(wait_s=6)] * 2),
        window("healthy"),
        window("slow_source", "slowdown"),
    )
    shutil.copytree(SAMPLES / "healthy", logdir / "plugins/profile/2020_01_01_00_00_00")
    folder = logdir / ledger.FOLDER / JOB
    archive = shutil.make_archive(tmp_path / "sent", "zip", logdir)
    for path in (logdir, folder, folder / f"host{ledger.SUFFIX}", archive):
        found = diagnose(path)
        assert (found.job.run, [one.window for one in found.pipelines]) == (JOB, ["slowdown"])
    assert "Found 2 runs" in diagnose(logdir).warnings[0]
    assert json.loads(doctor("analyze", logdir, "--run", "2020", "--format", "json").out)["job"] is None
    assert diagnose(logdir / "plugins/profile" / JOB).job is None


def test_the_job_is_that_of_the_worker_that_loses_most(tmp_path):
    store(tmp_path, ledger_of(epoch(), epoch()), window("healthy"), host="a")
    found = diagnose(store(tmp_path, ledger_of(*[epoch(wait_s=6)] * 2), window("slow_source"), host="b"))
    assert (found.job.host, found.job.verdict, found.host_groups[0].straggler) == ("b", "input_bound", "b")
    assert [(one.host, one.verdict) for one in found.pipelines] == [
        ("b", "input_bound"),
        ("a", "not_input_bound"),
    ]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:90],
        lambda text: text.replace('"format_version": 1', '"format_version": 2'),
        lambda text: text.replace('"steps": 100', '"steps": -100'),
        lambda text: text.replace('"steps": 100', f'"steps": {10**400}'),
    ],
)
def test_a_damaged_ledger_costs_only_the_job(tmp_path, damage):
    store(tmp_path, ledger_of(epoch(), epoch()), window("sequential_map"))
    (path,) = tmp_path.rglob(f"*{ledger.SUFFIX}")
    path.write_text(damage(path.read_text()))
    found = diagnose(tmp_path)
    assert (found.job, found.pipelines[0].findings) == (None, sample("sequential_map").pipelines[0].findings)
    assert str(path) in found.warnings[0]
    shutil.rmtree(tmp_path / "plugins/profile")
    with pytest.raises(TfdataDoctorError, match="is unusable"):
        diagnose(tmp_path)


def test_a_damaged_window_costs_only_the_stages(tmp_path):
    store(tmp_path, ledger_of(*[epoch(wait_s=6)] * 2), window("sequential_map"))
    next(tmp_path.rglob("*.xplane.pb")).write_bytes(b"")
    found = diagnose(tmp_path)
    assert (found.job.verdict, found.pipelines[0].profiled) == ("input_bound", False)
    assert "the file is empty" in found.warnings[0]


@pytest.mark.parametrize(
    ("wait_s", "trace", "gate", "status"),
    [
        (0, "sequential_map", "--fail-on-input-bound", 0),
        (0, "sequential_map", "--max-wait=5", 0),
        (1, "healthy", "--fail-on-input-bound", 1),
        (1, "healthy", "--max-wait=15", 1),  # Each loop alone loses 10%.
        (1, "healthy", "--max-wait=25", 0),
        (0.3, "healthy", "--max-wait=5", 1),
    ],
)
def test_the_gates_judge_the_job_and_not_the_window(tmp_path, wait_s, trace, gate, status):
    job = ledger_of(*[epoch(wait_s=wait_s, validation=Phase(10, 2.0, wait_s=wait_s))] * 2)
    assert doctor("analyze", store(tmp_path, job, window(trace)), gate).status == status


@pytest.mark.parametrize(
    ("is_shared", "other", "speedup"), [(True, b"c", 4), (False, b"b", 4), (False, b"c", 2)]
)
def test_a_patch_of_a_line_that_builds_both_splits_gains_in_both(is_shared, other, speedup):
    """One call of a loader may also return both, and each then gets a patch of its own."""
    pipeline, patch = sample("sequential_map").pipelines[0], Diff({"train.py": Rewritten(b"a", b"b")})
    patch.is_shared = is_shared
    both = [
        replace(
            pipeline,
            role=role,
            findings=(replace(pipeline.findings[0], predicted_speedup=gain, patch=own),),
        )
        for role, gain, own in (
            ("training", 2, patch),
            ("validation", 4 / 3, Diff({"train.py": Rewritten(b"a", other)})),
        )
    ]
    assert gains.with_shared_lines(both[0], both).findings[0].predicted_speedup == speedup
    second = replace(both[0].findings[0], source="train.py:99", predicted_speedup=1.25, patch=None)
    both[0] = replace(both[0], plan=Plan((both[0].findings[0], second), 2.5, None, None))
    plan = gains.with_shared_lines(both[0], both).plan
    first, then = (step.predicted_speedup for step in plan.steps)
    assert (first, first * then) == pytest.approx((speedup, plan.predicted_speedup), rel=0.01)


@pytest.mark.parametrize(
    ("readings", "rebuilt"),
    [([False], None), ([True, False], set()), ([False, False], {("train.py", 7)})],
    ids=["first epoch", "read again", "a new one for each epoch"],
)
def test_the_lines_that_build_a_dataset_for_each_epoch_are_known(readings, rebuilt):
    sites = [CallSite(label, "map", "train.py", line) for label, line in (("a", 3), ("b", 7), ("c", 7))]
    data = DataUse(tuple(Reading("training", is_repeated=again) for again in readings), tuple(sites))
    assert loops_of(ledger_of(epoch(), data=data))["training"].rebuilt == rebuilt


@pytest.mark.parametrize(
    ("own", "other", "builds"),
    [
        ({}, {}, "same"),
        ({}, {"contents": "b"}, "other"),
        ({}, {"cardinality": 9}, "other"),
        ({}, {"arguments": {"count": 2}}, "other"),
        ({"members": "1"}, {"contents": "b"}, "reordered"),
        ({"members": "1"}, {"members": "2"}, "other"),
        ({"api": "shuffle"}, {"arguments": {"seed": 2}}, "reordered"),
    ],
)
def test_builds_of_one_line_are_compared(own, other, builds):
    first = replace(CallSite("a", "take", "train.py", 7), **own)
    validation = replace(first, label="v", cardinality=3, callers=("train.py:20",))
    names = replace(first, label="n", inputs=("a",), contents="names")
    data = DataUse((Reading("training"),), (first, validation, names, replace(first, label="b", **other)))
    assert loops_of(ledger_of(epoch(), data=data))["training"].builds == builds


@pytest.mark.parametrize("other", [{}, {"source": "train.py:3"}, {"function": "read_mask"}])
def test_datasets_that_the_same_code_builds_for_each_epoch_or_fold_are_one_pipeline(other):
    seen = replace(sample("sequential_map").pipelines[0], role="training")
    seen = replace(seen, stages=tuple(replace(stage, source="train.py:7") for stage in seen.stages))
    second = replace(seen, stages=tuple(replace(stage, **other) for stage in seen.stages))
    _, pipelines = diagnose_job(ledger_of(*[epoch(wait_s=6)] * 2), JOB, [seen, second], Options())
    assert [one.name for one in pipelines] == ["training", "training #2"][: 1 + len(other)]
    assert sum(one.job_wait_fraction for one in pipelines) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("inner_wait", "top_op", "shares"),
    [(1.5, "PyFunc", [0.5, 0]), (0.8, "PyFunc", [0.4, 0.1]), (0.3, "PyFunc", [0.5]), (1.5, "MatMul", [0.5])],
)
def test_a_dataset_that_a_generator_reads_has_the_part_of_the_wait_that_it_explains(
    inner_wait, top_op, shares
):
    seen = replace(sample("sequential_map").pipelines[0], role="training")
    outer = replace(seen, stages=tuple(replace(stage, top_op=top_op) for stage in seen.stages))
    inner = replace(seen, in_python=True, wait_ms=inner_wait * seen.wait_ms, contention_ms=seen.step_ms)
    inner = replace(inner, stages=tuple(replace(stage, source="inner.py:3") for stage in seen.stages))
    ledger = ledger_of(*[epoch(wait_s=6)] * 2)
    job, pipelines = diagnose_job(ledger, JOB, [outer, inner], Options())
    assert [one.job_wait_fraction for one in pipelines] == pytest.approx(shares, abs=0.01)
    assert pipelines[0].in_python == (len(shares) > 1)
    assert job.ceiling_speedup == diagnose_job(ledger, JOB, [outer], Options())[0].ceiling_speedup


def test_a_window_that_holds_the_gil_loses_no_more_than_the_job_is_taken_to():
    times = {"step_ms": 20, "wait_ms": 10, "contention_ms": 5, "startup_ms": 0, "ceiling_speedup": 10}
    seen = replace(sample("sequential_map").pipelines[0], holds_gil=True, **times)
    job = ledger_of(*[epoch(1, wait_s=1)] * 2)
    assert gains.in_window(seen) == pytest.approx(gains.in_job(loops_of(job)["training"], seen))
