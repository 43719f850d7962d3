"""Windows open where the ledger points. Only the clock, the profiler and its thread are fakes."""

import functools
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from tfdata_doctor.collect import controller
from tfdata_doctor.collect.accounting.time_account import Wait
from tfdata_doctor.collect.profiler_session import RecordedTrace
from tfdata_doctor.collect.watcher import Watcher
from tfdata_doctor.collect.window.policy import WindowPolicy
from tfdata_doctor.collect.window.schedule import Schedule
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop
from tfdata_doctor.collect.window_notes import WindowNotes
from tfdata_doctor.ledger import Reader
from tfdata_doctor.result import CpuSample


class Recording:
    memory_growth_bytes = cores_in_use = 0

    def __init__(self, *_, **__):
        self.start = time.perf_counter()

    def stop(self):
        cpu = SimpleNamespace(samples=[CpuSample(1, self.cores_in_use, self.cores_in_use)])
        return RecordedTrace(b"trace", time.perf_counter() - self.start, cpu, None)


class AtOnce:
    def __init__(self, *_, **__):
        pass

    def call(self, task):
        task()

    submit = call


@dataclass
class Script:
    now: float = 0.0
    takes: list = field(default_factory=list)
    amended: list = field(default_factory=list)

    def begin(self):
        self.watcher = Watcher()
        self.notes = WindowNotes(self.watcher, self.amended.append)
        self.watcher.controller = controller.Controller(WindowPolicy(Schedule()), self, print, self.notes)

    def keep(self, take):
        self.takes += [] if take.window.label == "warm-up" else [take]

    def settle(self):
        pass

    def sleep(self, seconds):
        self.now += seconds
        return seconds

    def epoch(self, loop, steps, start=0.0, wait=0.0):
        self.watcher.before_pass(loop)
        for number in range(steps):
            self.watcher.step(loop, fresh=not number)
            seconds = start if not number else wait(number) if callable(wait) else wait
            self.watcher.read(Wait.ELEMENT if number else Wait.START, functools.partial(self.sleep, seconds))
            self.now += 0.01
            self.notes.tick()

    @property
    def labels(self):
        return [take.window.label for take in self.takes]


@pytest.fixture
def script(monkeypatch):
    script = Script()
    monkeypatch.setattr(time, "perf_counter", lambda: script.now)
    monkeypatch.setattr(controller, "Recording", Recording)
    monkeypatch.setattr(controller, "Background", AtOnce)
    monkeypatch.setattr("tfdata_doctor.collect.watcher.wait_for_devices", lambda: None)
    monkeypatch.setattr("tfdata_doctor.collect.watcher.wait_for_threads", lambda _: 0.0)
    script.begin()
    return script


def loop(**facts):
    return WatchedLoop(Rank.WORKS, reader=Reader(**facts))


@pytest.mark.parametrize("wait", [0.0, 0.03])
def test_a_steady_job_has_one_window_and_its_pace_without_the_profiler(script, wait):
    training = loop()
    for _ in range(5):
        script.epoch(training, 1000, wait=wait)
    assert script.labels == ["training"]
    assert script.amended[0]["unprofiled_step_s"] == pytest.approx(0.01 + wait)


@pytest.mark.parametrize(("in_use", "is_spare"), [(2.5, True), (3.5, False)])
def test_a_window_shows_whether_a_diagnosis_would_have_a_core(script, monkeypatch, in_use, is_spare):
    monkeypatch.setattr("tfdata_doctor.machine.usable_cores", lambda: 4)
    monkeypatch.setattr(Recording, "cores_in_use", in_use)
    script.epoch(loop(), 1000)
    assert script.notes.has_spare_core == is_spare


def test_the_second_epochs_start_is_covered_whole(script):
    training = loop()
    for _ in range(4):
        script.epoch(training, 1000, start=30)
    assert script.labels == ["training", "epoch start"]
    window = script.takes[1].window
    assert (window.start_s, window.epoch_starts) == (pytest.approx(40), 1)
    assert window.end_s > 70


@pytest.mark.parametrize(("start", "is_kept"), [(0.2, False), (1.5, True), (5.0, True)])
def test_a_slow_start_in_warm_up_is_kept_beside_a_window_that_has_none(script, start, is_kept):
    kept = []
    script.keep = kept.append
    script.epoch(loop(), 400, start)
    assert sum(one.keeps_last for one in kept) == is_kept
    assert (kept[0].window.epoch_starts, kept[-1].window.epoch_starts) == (1, 0)


def test_the_start_after_one_that_was_recorded_is_timed_without_the_profiler(script):
    training = loop()
    for _ in range(2):
        script.epoch(training, 60, start=1.5)
    assert script.watcher.account.profiling
    script.watcher.controller._stop()
    assert [(one.window.epoch_starts, one.keeps_last) for one in script.takes] == [(0, True)]


def test_a_start_that_was_slow_only_once_leaves_no_window(script):
    training = loop()
    for start in (30, 0, 0):
        script.epoch(training, 1000, start=start)
    assert script.labels == ["training"]


@pytest.mark.parametrize(("start", "wait"), [(3.0, 0.0), (0.0, 0.1)])
def test_a_validation_that_waits_gets_one_window_of_its_own(script, start, wait):
    training, validation = loop(), loop()
    for _ in range(4):
        script.epoch(training, 1000)
        script.epoch(validation, 40, start, wait)
    assert script.labels == ["training", "validation"]
    take = script.takes[1]
    assert take.window.training_steps == 0
    assert take.facts["validation_s"] == ((0, pytest.approx(take.seconds)),)


def test_a_validation_that_only_filled_its_cache_gets_none(script):
    training, validation = loop(), loop(caches=True)
    for wait in (0.1, 0, 0):
        script.epoch(training, 1000)
        script.epoch(validation, 40, wait=wait)
    assert script.labels == ["training"]


def test_a_validation_that_still_waits_once_its_cache_is_full_gets_a_window(script):
    training, validation = loop(), loop(caches=True)
    for wait in (0.1, 0.05, 0.05, 0.05):
        script.epoch(training, 150, start=3)
        script.epoch(validation, 40, start=1, wait=wait)
    assert script.labels == ["training", "epoch start", "validation"]


def test_a_slowdown_is_caught_within_two_seconds(script):
    training = loop()
    for wait in (0, 0, 0.025, 0.025):
        script.epoch(training, 500, wait=wait)
    assert script.labels == ["training", "slowdown"]
    assert 10 < script.takes[1].window.start_s < 12


def test_a_window_holds_on_for_a_stall_that_comes_seldom(script):
    script.epoch(loop(), 5000, wait=lambda step: 3.0 * (step % 700 == 699))
    assert script.labels == ["training", "slowdown"]
    assert script.takes[1].seconds > 7


@pytest.mark.parametrize(("later_wait", "fills"), [(0.0, [True]), (0.02, [True, False])])
def test_a_window_of_a_caches_fill_explains_no_later_epoch(script, later_wait, fills):
    training = loop(caches=True)
    for wait in (0.02, later_wait, later_wait):
        script.epoch(training, 500, wait=wait)
    assert [take.window.fills_cache for take in script.takes] == fills


def test_there_are_a_few_windows_at_most(script):
    training = loop()
    for epoch in range(9):
        script.epoch(training, 500, wait=0.002 * 2.5**epoch)
    assert len(script.labels) == 5
