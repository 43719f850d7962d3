"""The terminal report says what bears on the next step, and `verbose` says the rest."""

import dataclasses
from pathlib import Path

import pytest

from tests.jobs import epoch, ledger_of, store, window
from tests.report.support import planned_job, sample
from tests.support import RECORDED
from tfdata_doctor import diagnose
from tfdata_doctor.ledger import Phase
from tfdata_doctor.report import formats, story
from tfdata_doctor.result import DataFault

WITH_VALIDATION = Path(__file__).with_name("stored") / "bc39539" / "report.json"


def text(result, **options):
    return formats.render(result, "text", **options)


def test_a_job_with_validation_a_pause_and_two_changes_fits():
    page = text(diagnose(WITH_VALIDATION))
    assert page.count("\n") <= 37
    for answer in ("68% of this job", "train.py:21", "← bottleneck", "one element at a time", "2.1× faster"):
        assert answer in page
    assert "Validation waits for data for 16% of the job, at train.py:12." in page
    assert page.count("+ ds = ds.cache()") == 1


def test_a_long_diff_takes_the_room_of_the_cheap_stages():
    added = "".join(f"+line {number}\n" for number in range(14))
    job = dataclasses.replace(
        diagnose(WITH_VALIDATION), patch=f"--- a/t.py\n+++ b/t.py\n@@ -1,0 +1,14 @@\n{added}"
    )
    page = text(job)
    assert page.count("\n") <= 40
    assert "+ line 13" in page
    assert "training (2 of 5)" in page
    assert "← bottleneck" in page


def test_verbose_has_every_note_finding_and_catch():
    result = diagnose(WITH_VALIDATION)
    brief, whole = (" ".join(text(result, verbose=verbose).split()) for verbose in (False, True))
    for pipeline in result.pipelines:
        for detail in (*pipeline.notes, *(finding.catch for finding in pipeline.findings)):
            assert detail in whole
            assert detail not in brief


@pytest.mark.parametrize("finished", [True, False])
def test_a_healthy_job_gets_three_lines(tmp_path, finished):
    periods = [epoch(600, Phase(10, 90, wait_s=7), steps=10**5, wait_s=9, start_s=8)] * 40
    job = diagnose(store(tmp_path, ledger_of(*periods, finished=finished), window("healthy")))
    verdict, times, advice = text(job).splitlines()
    assert verdict.startswith("Not input-bound")
    assert times.endswith("model 84% · validation 13%")
    assert advice.startswith("Nothing to change")


def test_so_does_a_healthy_profile():
    assert text(sample("healthy")).count("\n") == 3


def test_a_note_that_calls_for_a_step_stays():
    assert "Other processes" not in text(diagnose(WITH_VALIDATION))
    assert "On 8 cores instead of 2" in text(diagnose(RECORDED / "taking_turns", cores=8))


def test_a_deep_pipeline_shows_its_costliest_stages_and_its_fork():
    page = text(sample("deep_pipeline"))
    assert "stage (7 of 21)" in page
    assert page.index("zip") < page.index("├─ map") < page.index("← bottleneck")


def test_what_is_new_is_explained_and_what_was_said_is_only_named():
    job = planned_job()
    training = job.pipelines[0]
    plan = dataclasses.replace(training.plan, steps=training.plan.steps[:1])
    earlier = dataclasses.replace(job, pipelines=(dataclasses.replace(training, plan=plan), job.pipelines[1]))
    later = dataclasses.replace(job, data_faults=(DataFault("split-leak", "a.py:1", "It leaks.", "Stop."),))
    page = text(later, said=story.points(earlier))
    assert page.count(training.findings[0].evidence[:30]) == 1
    assert "It leaks." in page
    assert "+ ds = ds.map(augment, 2).cache()" in page
    assert "It leaks." not in text(later, said=story.points(later))


@pytest.mark.parametrize("is_last_resort", [False, True])
def test_a_plan_does_not_hide_better_advice_that_has_no_patch(is_last_resort):
    job = planned_job()
    training = job.pipelines[0]
    best = dataclasses.replace(
        training.findings[0], rule="python-bound", patch=None, last_resort=is_last_resort
    )
    training = dataclasses.replace(training, findings=(best, *training.findings))
    page = text(dataclasses.replace(job, pipelines=(training, job.pipelines[1])))
    assert f"1. {'parallelize-map' if is_last_resort else 'python-bound'} at" in page
    assert ("Each gain is for that change alone" in page) != is_last_resort
