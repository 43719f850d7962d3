"""When the collector speaks, and what it says again."""

import dataclasses

import pytest

from tests.report.support import planned_job
from tfdata_doctor import TfdataDoctorError
from tfdata_doctor.collect.answers import Answer, Answers


def test_it_speaks_first_then_on_a_change_and_at_the_end(monkeypatch, capsys):
    answers = Answers()
    gists = iter(enumerate(["healthy", "healthy", "slow", "slow", "healthy", "healthy"]))

    def ask(*_):
        number, gist = next(gists)
        return Answer(frozenset([gist]), f"{number} {gist}\n", [], b"")

    monkeypatch.setattr(answers, "_ask", ask)
    for number in range(6):
        answers.give("logs", None, final=number == 5)
    assert capsys.readouterr() == ("\n0 healthy\n\n2 slow\n\n4 healthy\n\n5 healthy\n", "")


def test_the_last_report_names_the_changes_and_repeats_no_more(tmp_path, capsys):
    job, answers, said = planned_job(), Answers(), []
    for result in (dataclasses.replace(job, job=dataclasses.replace(job.job, wall_s=50)), job):
        result.save(path := tmp_path / "report.json")
        answers.give(str(path), None, final=bool(said))
        said.append(capsys.readouterr().out)
    first, last = said
    for detail in (
        "← bottleneck",
        job.pipelines[0].findings[0].evidence[:30],
        "+ ds = ds.map(augment, 2).cache()",
        "YOUR_SCRIPT",
    ):
        assert detail in first
        assert detail not in last
    assert "4 epochs in 85 s" in last
    assert "2. cache at train.py:2 · about" in last


def test_the_other_processs_reason_is_passed_on(tmp_path):
    with pytest.raises(TfdataDoctorError, match="No profile under"):
        Answers().give(str(tmp_path), None, final=True)
