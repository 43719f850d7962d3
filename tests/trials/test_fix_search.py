"""What `fix` decides and prints, given what its trial runs report."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from tests.trials.scripts import finding, patch_for
from tfdata_doctor import TfdataDoctorError, failures
from tfdata_doctor.cli import fix
from tfdata_doctor.result import DataFault
from tfdata_doctor.trials.script import fingerprint, trial
from tfdata_doctor.trials.script.pace import TrialPace

TEXT = "first = 0\nsecond = 0\n"
BOTH = "first = 1\nsecond = 1\n"


class Job:
    """Each of the script's two lines is a fault that costs a step 10 ms, on top of the model's 10 ms."""

    def __init__(self):
        self.purposes, self.instead, self.second = [], lambda text, purpose: ..., {}

    def run(self, order, seconds):
        text = order.sources.get("train.py", TEXT.encode()).decode()
        self.purposes.append(order.purpose)
        if (outcome := self.instead(text, order.purpose)) is not ...:
            return outcome
        findings = [
            finding(
                patch_for("train.py", text, text.replace(f"{name} = 0", f"{name} = 1")), rule=name, **more
            )
            for name, more in (("first", {}), ("second", self.second))
            if f"{name} = 0" in text
        ]
        step_s = 0.01 * (1 + text.count("= 0") * (order.purpose != "ceiling"))
        return trial.Observation(
            paced(step_s),
            [fingerprint.take([[np.arange(4)]], list, 1, 1)],
            (SimpleNamespace(findings=findings, plan=None),),
        )


def paced(step_s, reached=True):
    return TrialPace(step_s, (), {0: None}, "train.py:9", True, reached)


@pytest.fixture
def job(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(TEXT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trial, "run", (job := Job()).run)
    monkeypatch.setattr(failures, "has_tensorflow", lambda: True)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return job


def fixed(*options):
    return CliRunner().invoke(fix.command, [*options, "train.py"], catch_exceptions=False)


def told(done):
    return " ".join(done.stderr.split())


def test_it_goes_on_to_the_ceiling_and_prints_one_diff(job):
    done = fixed()
    assert done.stdout == patch_for("train.py", TEXT, BOTH)
    assert done.stderr.startswith("tfdata-doctor: note: This runs train.py several times")
    assert "Training is 3.0× faster with 2 changes" in told(done)
    assert "Input that cost nothing would give 3.0×." in told(done)
    assert "1. first at train.py:1 · measured 1.5× (predicted 2.0×)" in told(done)
    assert "In a sample of 4 examples, the data has the same elements in the same order" in told(done)
    assert job.purposes.count("diagnose") == 2
    assert Path("train.py").read_text() == TEXT


def test_json_markdown_and_write(job):
    assert f"```diff\n{patch_for('train.py', TEXT, BOTH)}```" in fixed("--format", "markdown").stdout
    report = json.loads(fixed("--format", "json", "--write").stdout)
    assert (report["schema_version"], report["speedup"]) == (1, pytest.approx(3))
    assert [(one["rule"], one["data"]) for one in report["changes"]] == [
        ("first", "same_order"),
        ("second", "same_order"),
    ]
    assert (report["diff"], Path("train.py").read_text()) == (patch_for("train.py", TEXT, BOTH), BOTH)


def test_what_is_not_allowed_is_named_with_its_gain(job):
    job.second = {"needs": ("reorder",)}
    done = fixed()
    assert "second = 1" not in done.stdout
    assert 'Allowing "reorder" would probably gain 2.0×' in told(done)
    assert "second = 1" in fixed("--allow", "all").stdout


@pytest.mark.parametrize(
    ("purpose", "outcome", "reason"),
    [
        ("check", trial.Observation(failure="NameError: x"), "the script failed with it (NameError: x)"),
        ("time", None, "the script hung with it"),
        ("time", trial.Observation(paced(0.05)), "0.40×, no clear gain"),
        ("time", trial.Observation(paced(0.001, reached=False)), "So it was not measured"),
    ],
)
def test_a_patch_that_fails_hangs_or_gains_nothing_is_dropped_with_the_reason(job, purpose, outcome, reason):
    job.instead = lambda text, asked: outcome if text == BOTH and asked == purpose else ...
    done = fixed()
    assert done.stdout == patch_for("train.py", TEXT, "first = 1\nsecond = 0\n")
    assert reason in told(done)


def test_a_healthy_job_is_run_once(job):
    job.instead = lambda *_: trial.Observation(paced(0.01), summary="Not input-bound")
    done = fixed("--write")
    assert (done.exit_code, done.stdout, job.purposes) == (0, "", ["diagnose"])


def test_ctrl_c_prints_the_diff_so_far_and_writes_nothing(job):
    def interrupt(text, _):
        if text == BOTH:
            raise KeyboardInterrupt
        return ...

    job.instead = interrupt
    done = fixed("--write")
    assert (done.exit_code, done.stdout) == (130, patch_for("train.py", TEXT, "first = 1\nsecond = 0\n"))
    assert Path("train.py").read_text() == TEXT


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (trial.Observation(failure="KeyError", output="KeyError: 'lr'"), "KeyError: 'lr'"),
        (trial.Observation(), "without a loop that fix can time"),
        (None, "larger --time-budget"),
    ],
)
def test_a_script_that_cannot_be_tried_gets_the_cause(job, outcome, message):
    job.instead = lambda *_: outcome
    with pytest.raises(TfdataDoctorError, match=message):
        fixed()


@pytest.mark.parametrize("mid_epoch", [False, True])
def test_an_all_clear_says_when_validation_was_not_reached(job, mid_epoch):
    job.instead = lambda *_: trial.Observation(paced(0.01)._replace(is_mid_epoch=mid_epoch))
    assert ("it saw no validation" in told(fixed())) == mid_epoch


def test_windows_is_refused_before_any_run(job, monkeypatch):
    monkeypatch.setattr(fix, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(TfdataDoctorError, match=r"on Windows.*WSL"):
        fixed()
    assert not job.purposes


@pytest.mark.parametrize(
    ("word", "cure", "is_written"),
    [("data-faults", "first = 1", True), ("all", "first = 1", False), ("data-faults", "another", False)],
)
def test_a_fault_in_the_data_is_mended_under_its_own_word_if_that_cures_it(job, word, cure, is_written):
    mended = TEXT.replace("first = 0", "first = 1")
    fault = DataFault(
        "split-leak", "train.py:1", "It leaks.", "Mend it.", patch_for("train.py", TEXT, mended)
    )
    job.instead = lambda text, _: trial.Observation(paced(0.01), data_faults=() if cure in text else (fault,))
    assert "It leaks." in told(fixed("--allow", word, "--write"))
    assert Path("train.py").read_text() == (mended if is_written else TEXT)
