import dataclasses
import json

import pytest

from tests.jobs import epoch, ledger_of, store, window
from tests.report.command import doctor
from tests.report.support import SAMPLE_NAMES, copy_run, on_hosts, result_of, sample, validate
from tests.support import SAMPLES
from tfdata_doctor import TfdataDoctorError, compare
from tfdata_doctor.ledger import Phase
from tfdata_doctor.report import formats
from tfdata_doctor.result import Series

BEFORE, AFTER = SAMPLES / "sequential_map", SAMPLES / "parallel_map"


def test_a_fix_is_faster_and_its_gain_is_set_against_the_prediction():
    comparison = compare(BEFORE, AFTER)
    (change,) = comparison.pipelines
    assert comparison.verdict == "faster"
    assert 1.3 < comparison.speedup < 2.6
    assert comparison.speedup == pytest.approx(change.before.step_ms / change.after.step_ms)
    assert change.speedup_range[0] < comparison.speedup < change.speedup_range[1]
    statuses = {finding.rule: finding.status for finding in change.findings}
    assert (statuses["parallelize-map"], statuses["cache"], statuses["cpu-saturated"]) == (
        "resolved",
        "remains",
        "new",
    )
    assert (
        change.findings[0].predicted_speedup
        == sample("sequential_map").pipelines[0].findings[0].predicted_speedup
    )
    assert change.findings[0].achieved_speedup == comparison.speedup
    assert sum(stage.before.wait_ms_per_step for stage in change.stages) == pytest.approx(
        change.before.wait_ms, 1e-3
    )


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_nothing_differs_from_itself(name):
    (change,) = compare(sample(name), sample(name)).pipelines
    assert (change.verdict, change.speedup, change.notes) == ("within_noise", 1, ())
    assert change.before.step_ms == pytest.approx(sample(name).pipelines[0].steady_step_ms, 0.02)
    assert all(stage.before == stage.after for stage in change.stages)
    assert all(finding.status == "remains" for finding in change.findings)


def test_a_side_is_a_logdir_a_saved_report_or_a_diagnosis(tmp_path):
    sample("sequential_map").save(saved := tmp_path / "before.json")
    assert compare(saved, sample("parallel_map")) == compare(BEFORE, str(AFTER))
    with pytest.raises(TfdataDoctorError, match="Cannot compare a dict"):
        compare({}, AFTER)


def test_of_several_runs_the_newest_is_taken_and_named(tmp_path):
    copy_run("healthy", tmp_path / "2025_01_01_00_00_00")
    copy_run("parallel_map", tmp_path / "2025_01_02_00_00_00")
    assert "2025_01_02_00_00_00. Give a run's folder" in doctor("compare", BEFORE, tmp_path).err


def test_every_format_tells_the_same(tmp_path):
    comparison = compare(BEFORE, AFTER)
    headline = f"{comparison.speedup:.1f}× faster"
    for suffix in ("html", "md", "txt", "json"):
        comparison.save(saved := tmp_path / f"saved.{suffix}")
        path = tmp_path / f"change.{suffix}"
        assert doctor("compare", BEFORE, AFTER, "-o", path).status == 0
        assert path.read_bytes() == saved.read_bytes()
        assert suffix == "json" or headline in path.read_text("utf-8")
    validate(json.loads(path.read_text()), "comparison")
    assert headline in comparison._repr_html_()
    assert doctor("compare", BEFORE, AFTER).out == repr(comparison)
    assert max(map(len, repr(comparison).splitlines())) <= 80


@pytest.mark.parametrize(
    ("sides", "limit", "status"),
    [((AFTER, BEFORE), 10, 1), ((AFTER, BEFORE), 300, 0), ((BEFORE, AFTER), 0, 0)],
)
def test_the_regression_gate(sides, limit, status):
    done = doctor("compare", *sides, "--fail-on-regression", limit)
    assert done.status == status
    assert "a step went from" in done.out
    assert ("longer" in done.err) == bool(status)


def paced(step_ms, startup_ms=0.0, like="sequential_map", **fields):
    """A real pipeline with these steps, each of which waits for all but 1 ms."""
    wait_ms = [ms - 1 for ms in step_ms]
    return dataclasses.replace(
        sample(like).pipelines[0],
        **{"run": "run", "steps": len(step_ms), "startup_ms": startup_ms, **fields},
        step_ms=sum(step_ms) / max(len(step_ms), 1),
        wait_ms=sum(wait_ms) / max(len(step_ms), 1),
        series=Series(1, tuple(step_ms), tuple(wait_ms)),
    )


@pytest.mark.parametrize(
    ("after", "startup_ms", "verdict", "speedup"),
    [
        ([10.3] * 24, 0, "within_noise", 1 / 1.03),  # as two captures of one job differ
        ([12] * 24, 0, "slower", 1 / 1.2),
        ([5] * 24, 0, "faster", 2),
        ([10] * 23 + [250], 0, "within_noise", 0.5),  # One stall proves nothing,
        ([20] * 23 + [980], 0, "slower", 1 / 6),  # and excuses nothing.
        ([10, 10, 70] * 8, 0, "slower", 1 / 3),  # Regular stalls are no noise.
        ([1010] + [10] * 23, 1000, "within_noise", 1),  # Start-up is apart,
        ([1] * 6 + [10] * 18, 0, "within_noise", 1),  # and so are steps fed from a buffer filled beforehand.
        ([20] * 3, 0, "too_few_steps", 0.5),
    ],
)
def test_a_change_is_told_from_noise(after, startup_ms, verdict, speedup):
    comparison = compare(result_of(paced([10] * 24)), result_of(paced(after, startup_ms)))
    assert (comparison.verdict, comparison.speedup) == (verdict, pytest.approx(speedup))


@pytest.mark.parametrize(
    ("after", "status", "message"), [([10] * 23 + [250], 0, "within noise"), ([20] * 3, 1, "100.0% longer")]
)
def test_only_measured_noise_lets_a_longer_step_pass(tmp_path, after, status, message):
    paths = tmp_path / "before.json", tmp_path / "after.json"
    for path, steps in zip(paths, ([10] * 24, after), strict=True):
        formats.save(result_of(paced(steps)), path)
    done = doctor("compare", *paths, "--fail-on-regression", 10)
    assert done.status == status
    assert message in done.err


def test_a_fix_to_start_up_shows_as_such():
    comparison = compare(result_of(paced([250] + [10] * 23, 240)), result_of(paced([10] * 24, findings=())))
    assert comparison.pipelines[0].findings[0].achieved_speedup == pytest.approx(2)
    assert "start-up, not in the above" in repr(comparison)


def test_a_capture_without_a_step_is_refused():
    with pytest.raises(TfdataDoctorError, match="no whole step"):
        compare(result_of(paced([])), AFTER)


def test_pipelines_are_paired_by_what_they_are_not_by_their_order():
    def job(train_ms, order):
        pipelines = (
            paced([train_ms] * 24, name="train"),
            paced([8] * 24, like="slow_zip_branch", name="validate"),
        )
        return result_of(*pipelines[::order])

    comparison = compare(job(10, 1), job(5, -1))
    assert [(change.name, change.speedup) for change in comparison.pipelines] == [
        ("train", 2),
        ("validate", 1),
    ]
    (warning,) = compare(job(10, 1), result_of(paced([5] * 24))).warnings
    assert "validate ran only before" in warning


def test_the_straggler_stands_for_its_run():
    assert compare(result_of(*on_hosts(8)[::-1]), AFTER).pipelines[0].before.host == "host-0"


def test_what_else_differs_is_pointed_out():
    assert "the model changed" in repr(compare(sample("healthy"), sample("missing_prefetch")))
    assert "batch size went from 8 to 4" in repr(compare(BEFORE, sample("deep_pipeline")))
    assert "Few stages match" in repr(compare(BEFORE, sample("deep_pipeline")))
    assert "cores went from 2 to 8" in repr(
        compare(result_of(paced([9] * 9, cores=2)), result_of(paced([9] * 9, cores=8)))
    )


def test_jobs_are_compared_by_their_epochs_whatever_their_windows_show(tmp_path):
    def job(name, validation_wait_s, steps=100, **fields):
        periods = [epoch(validation=Phase(10, 2.0, wait_s=validation_wait_s), steps=steps)] * 4
        return store(tmp_path / name, ledger_of(*periods, **fields), window("healthy"))

    slow, fast = job("slow", 8), job("fast", 0, steps=50)
    comparison = compare(slow, fast)
    assert (comparison.verdict, comparison.speedup) == ("faster", pytest.approx(2))
    assert comparison.job.before.times.validation_wait_s == 8
    validate(comparison.to_dict(), "comparison")
    for page in (repr(comparison), comparison._repr_html_().replace("\xa0", " ")):
        assert "an epoch went from 16 s to 8.0 s" in page
        assert "waiting in validation" in page
    assert "an epoch takes 100.0% longer" in doctor("compare", fast, slow, "--fail-on-regression", 10).err
    assert doctor("compare", slow, slow, "--fail-on-regression", 0).status == 0

    endless = compare(slow, job("endless", 0, stretches=True))
    assert (endless.job.unit, endless.speedup) == ("step", pytest.approx(2))
    bare = compare(slow, SAMPLES / "healthy")
    assert (bare.job, bare.speedup) == (None, 1)
    assert "whole jobs" in bare.warnings[-1]
