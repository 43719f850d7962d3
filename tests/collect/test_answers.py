"""When the collector speaks, and what it says again."""

import dataclasses
import threading
from types import SimpleNamespace

import pytest

from tests.report.support import planned_job
from tfdata_doctor import TfdataDoctorError
from tfdata_doctor.collect import collector, controller
from tfdata_doctor.collect.answers import Answer, Answers
from tfdata_doctor.collect.window.watched_loop import WatchedLoop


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


@pytest.mark.parametrize(("has_spare_core", "delay_s"), [(True, 0), (False, 6)])
def test_a_diagnosis_waits_a_while_if_it_would_take_a_core_from_the_job(
    tmp_path, monkeypatch, has_spare_core, delay_s
):
    no_thread = SimpleNamespace(submit=lambda _: threading.Event(), call=lambda _: None)
    for module in (collector, controller):
        monkeypatch.setattr(module, "Background", lambda *_, **__: no_thread)
    watching, clock, answered = collector.Collector(tmp_path), SimpleNamespace(), []
    account = watching.watcher.account
    account.step(WatchedLoop(), account.origin, fresh=True)
    watching._notes.has_spare_core, watching._answer_due = has_spare_core, account.origin
    monkeypatch.setattr(collector, "time", clock)
    monkeypatch.setattr(watching, "_answer", lambda final: answered.append((second, account.diagnosing)))
    for second in range(10):
        clock.perf_counter = lambda now=account.origin + second: now
        watching._tick()
    assert answered == [(delay_s, not has_spare_core)]
