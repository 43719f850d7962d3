"""What `fix` decides and prints, given what the starts of the script report."""

import json
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from tests.trials.scripts import finding, patch_for
from tfdata_doctor import TfdataDoctorError, failures
from tfdata_doctor.cli import fix
from tfdata_doctor.confinement.terms import Mechanism
from tfdata_doctor.edits.unified import Diff, Rewritten
from tfdata_doctor.result import DataFault, Plan
from tfdata_doctor.trials.script import fingerprint, trial
from tfdata_doctor.trials.script.choices import Choices, choices
from tfdata_doctor.trials.script.observation import Observation
from tfdata_doctor.trials.script.pace import Fill, Pace

TEXT, FIRST, BOTH = "first = 0\nsecond = 0\n", "first = 1\nsecond = 0\n", "first = 1\nsecond = 1\n"
SECOND = "first = 0\nsecond = 1\n"


class Job:
    """Each of the script's lines is a fault that costs a step 10 ms, on top of the model's 10 ms."""

    def __init__(self):
        self.starts, self.needs, self.setup_s = [], {}, 1.0
        self.instead = lambda text, seen: seen

    def run(self, order, prepared, goes_on):
        self.starts.append(text := order.sources.get("train.py", Path("train.py").read_bytes()).decode())
        findings = tuple(
            finding(patch_for("train.py", text, text.replace(line, f"{line[:-1]}1")), line[:-4])
            for line in text.splitlines()
            if line.endswith("0")
        )
        findings = tuple(replace(one, needs=self.needs.get(one.rule, ())) for one in findings)
        for one in findings:
            one.patch.memoizes = one.rule == "cached_by_file"
        paces = {0: Pace("train.py:9", 0.01 * (1 + len(findings)), 1000, 10, timed_steps=50, ceiling=3)}
        paces[1] = Pace("train.py:10", 1e-4, 1000)
        seen = Observation(paces, {0: [sample()]}, Choices({}, findings), setup_s=self.setup_s, trial_s=9)
        return self.instead(text, seen) if goes_on(self.setup_s, 9) else None


def sample(first=0):
    return fingerprint.take([[np.arange(first, first + 4)]], list, 1, 1)


def paced(number, **fields):
    return lambda seen: replace(seen, paces=seen.paces | {number: seen.paces[number]._replace(**fields)})


@pytest.fixture
def job(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(TEXT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trial, "run", (job := Job()).run)
    monkeypatch.setattr(failures, "has_tensorflow", lambda: True)
    monkeypatch.setattr(fix, "_mechanism", lambda _: Mechanism.OVERLAY)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return job


def fixed(*options):
    return CliRunner().invoke(fix.command, [*options, "train.py"], catch_exceptions=False)


def told(done):
    return " ".join(done.stderr.split())


def test_it_prints_one_diff_and_what_its_figures_rest_on(job):
    done = fixed()
    assert done.stdout == patch_for("train.py", TEXT, BOTH)
    assert "Start 2 of at most 3: the script with first... (up to about 20 s left)" in told(done)
    assert "Training is 3.0× faster with 2 changes. Input that cost nothing would give 3.0×." in told(done)
    assert "1. first at train.py:1 · measured 1.5× (predicted 2.0×)" in told(done)
    assert "In a sample of 4 examples, the data has the same elements in the same order" in told(done)
    assert "train.py:9 is 3.0× as fast. It was timed on 50 steps, and extrapolated to its 10,000" in told(
        done
    )
    assert Path("train.py").read_text() == TEXT


def test_the_script_starts_three_times_and_its_set_up_is_no_part_of_the_budget(job):
    Path("train.py").write_text(TEXT + "third = 0\n")
    job.setup_s = 3600
    done = fixed("--time-budget", "30")
    assert (len(job.starts), job.starts[-1]) == (3, BOTH + "third = 0\n")
    assert "third at train.py:1 would probably gain 2.0×. The starts were used up" in told(done)


@pytest.mark.parametrize(("planned", "rule"), [(2.0, "strong"), (5.0, "weak")])
def test_a_plan_comes_first_unless_one_finding_gains_more(planned, rule):
    weak, strong = (
        replace(finding(Diff({"train.py": Rewritten(b"a\n", text)}), name), predicted_speedup=gain)
        for name, text, gain in (("weak", b"b\n", 1.5), ("strong", b"c\n", 4.0))
    )
    weak.patch.origin = "a plan's"
    pipeline = SimpleNamespace(findings=(weak, strong), plan=Plan((weak,), planned, None, weak.patch))
    assert choices([(pipeline, frozenset())]).within(frozenset())[0].rule == rule


def test_json_markdown_and_write(job):
    assert f"```diff\n{patch_for('train.py', TEXT, BOTH)}```" in fixed("--format", "markdown").stdout
    report = json.loads(fixed("--format", "json", "--write").stdout)
    assert (report["schema_version"], report["speedup"]) == (1, pytest.approx(3, rel=0.01))
    assert [(one["rule"], one["data"]) for one in report["changes"]] == [
        ("first", "same_order"),
        ("second", "same_order"),
    ]
    assert (report["diff"], Path("train.py").read_text()) == (patch_for("train.py", TEXT, BOTH), BOTH)


def test_what_needs_permission_is_measured_and_only_then_in_the_diff(job):
    job.needs = {"second": ("cache",)}
    job.instead = lambda text, seen: paced(0, fills=(Fill(20, 2e9, 4e9, 64),))(seen) if text == BOTH else seen
    done = fixed()
    assert done.stdout == patch_for("train.py", TEXT, FIRST)
    assert "With --allow cache: second at train.py:1 · measured 2.0× (predicted 2.0×) · 1.8× for the" in told(
        done
    )
    assert "Mind it. The cache takes 2.0 GB, and 20 s to fill, worked out from the first 64" in told(done)
    assert "With the epoch that fills it, the job gains 2.7×" in told(fixed("--allow", "all", "--write"))
    assert Path("train.py").read_text() == BOTH


@pytest.mark.parametrize(("ceiling", "is_kept"), [(1.0, True), (10.0, False)])
def test_a_loop_that_is_slower_counts_against_a_patch_only_if_it_waits_for_data(job, ceiling, is_kept):
    slower, usual = paced(1, step_s=1e-3, ceiling=ceiling), paced(1, ceiling=1.0)
    job.instead = lambda text, seen: (usual if text == TEXT else slower)(seen)
    assert bool(fixed().stdout) == is_kept


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda seen: replace(seen, failure="NameError: x"), "the script failed with it (NameError: x)"),
        (lambda _: None, "it took far longer than before"),
        (lambda seen: replace(seen, samples={0: [sample(100)]}), "the data has other"),
        (lambda seen: replace(seen, paces={0: seen.paces[0]}), "did not reach the loop at train.py:10"),
        (paced(0, step_s=0.019), "1.05×, no clear gain"),
        (paced(1, step_s=1e-3), "the loop at train.py:10 would run at 0.10× its speed"),
        (paced(0, fills=(Fill(1, 9e9, 4e9),)), "would take about 9.0 GB, and there is room for 4.0 GB"),
        (paced(0, fills=(Fill(1, 1, 9, 5, False),)), "the size of the cache is unknown"),
        (paced(0, fills=(Fill(1, 1, 9),), leaves_early=True), "no cache would fill"),
        (paced(0, fills=(Fill(500, 1, 9),)), "too short to win back"),
    ],
)
def test_a_patch_that_harms_or_gains_nothing_is_dropped_with_the_reason(job, spoil, reason):
    job.needs, job.instead = {"second": ("cache",)}, lambda text, seen: spoil(seen) if text == BOTH else seen
    done = fixed("--allow", "cache")
    assert done.stdout == patch_for("train.py", TEXT, FIRST)
    assert reason in told(done)


@pytest.mark.parametrize(
    ("fill_s", "rival_s", "starts", "kept"),
    [(10, 0.015, 2, FIRST), (150, 0.015, 3, SECOND), (150, 0.025, 3, FIRST)],
    ids=["quickly filled", "slowly filled", "the other gains less than it promised"],
)
def test_a_short_job_gets_the_change_that_gains_most_with_the_fill_counted(
    job, fill_s, rival_s, starts, kept
):
    def instead(text, seen):
        pace = {FIRST: paced(0, step_s=0.01, fills=(Fill(fill_s, 1, 9),)), SECOND: paced(0, step_s=rival_s)}
        return seen if text == TEXT else replace(pace[text](seen), choices=Choices({}, ()))

    job.needs, job.instead = {"first": ("cache",)}, instead
    done = fixed("--allow", "cache")
    assert (len(job.starts), done.stdout) == (starts, patch_for("train.py", TEXT, kept))
    assert ("3.0× once it is full, but only 1.2× in a job this short" in told(done)) == (kept == SECOND)


def test_a_cache_in_the_scripts_python_is_filled_by_a_real_epoch(job):
    Path("train.py").write_text(text := "cached_by_file = 0\n")
    result = json.loads(fixed("--format", "json").stdout)
    assert (result["speedup"], result["job_speedup"]) == pytest.approx((2, 200 / 110), rel=0.01)
    job.instead = lambda now, seen: seen if now == text else paced(0, step_s=0.02, was_cut=True)(seen)
    assert "Could not measure cached_by_file at train.py:1" in told(fixed())


def test_the_last_start_goes_to_another_change_if_the_first_fails(job):
    job.instead = lambda text, seen: replace(seen, failure="NameError: x") if text == FIRST else seen
    assert fixed().stdout == patch_for("train.py", TEXT, "first = 0\nsecond = 1\n")


def test_data_that_differs_in_every_run_is_not_held_against_a_patch(job):
    job.instead = lambda _, seen: replace(seen, samples={0: [sample(100 * len(job.starts))]})
    assert (fixed().stdout, job.starts) == (patch_for("train.py", TEXT, FIRST), [TEXT, FIRST, TEXT])


def test_a_healthy_job_is_started_once_and_told_what_was_not_seen(job):
    Path("train.py").write_text(BOTH)
    job.instead = lambda _, seen: replace(seen, stopped_since="no new loop began for 10 s")
    done = fixed("--write")
    assert (done.exit_code, done.stdout, job.starts) == (0, "", [BOTH])
    assert "not followed beyond the loop at train.py:10, because no new loop began" in told(done)


def test_ctrl_c_prints_the_diff_so_far_and_writes_nothing(job):
    def interrupt(text, seen):
        if text == BOTH:
            raise KeyboardInterrupt
        return seen

    job.instead = interrupt
    done = fixed("--write")
    assert (done.exit_code, done.stdout) == (130, patch_for("train.py", TEXT, FIRST))
    assert Path("train.py").read_text() == TEXT


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (Observation(failure="KeyError", output="KeyError: 'lr'"), "KeyError: 'lr'"),
        (Observation(), "without a loop that fix can time"),
        (None, "larger --time-budget"),
    ],
)
def test_a_script_that_cannot_be_tried_gets_the_cause(job, outcome, message):
    job.instead = lambda *_: outcome
    with pytest.raises(TfdataDoctorError, match=message):
        fixed()


def test_windows_is_refused_before_any_run(job, monkeypatch):
    monkeypatch.setattr(fix, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(TfdataDoctorError, match=r"on Windows.*WSL"):
        fixed()
    assert not job.starts


@pytest.mark.parametrize(
    ("word", "cure", "is_written"),
    [("data-faults", "first = 1", True), ("all", "first = 1", False), ("data-faults", "another", False)],
)
def test_a_fault_in_the_data_is_mended_under_its_own_word_if_that_cures_it(job, word, cure, is_written):
    fault = DataFault("split-leak", "train.py:1", "It leaks.", "Mend it.", patch_for("train.py", TEXT, FIRST))
    job.instead = lambda text, seen: Observation(seen.paces, data_faults=() if cure in text else (fault,))
    assert "It leaks." in told(fixed("--allow", word, "--write"))
    assert Path("train.py").read_text() == (FIRST if is_written else TEXT)
