"""The choice of windows, on a fake clock and with no TensorFlow."""

from typing import NamedTuple
from unittest import mock

import pytest

from tfdata_doctor.collect.profile_block import _Block
from tfdata_doctor.collect.window.policy import ANY_LOOP, Action, WindowPolicy
from tfdata_doctor.collect.window.schedule import Schedule
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop

STEP_S = 1 / 64


class Recorded(NamedTuple):
    seconds: float
    size: int = 1000

    def count_steps(self):
        return int(self.seconds / STEP_S), 0.0


class Simulation:
    """Does what the controller does. `settled` holds (first step, steps, seconds) of each final window."""

    def __init__(self, policy):
        self.policy = policy
        self.now, self.step, self.growth, self.size = 100.0, 0, 0, 1000
        self.opened = self.kept = None
        self.settled = []

    def act(self, loop=None):
        while action := self.policy.next_action(self.now, loop, self.growth):
            if action is Action.START:
                self.opened = (self.step, self.now)
                self.policy.started(self.now)
                break
            if action is Action.SETTLE:
                self.settled.append(self.kept)
            else:
                self.stop()

    def stop(self):
        (step, start), self.opened = self.opened, None
        if kept := self.policy.stopped(self.now, Recorded(self.now - start, self.size)):
            self.kept = (step, kept.steps, self.now - start)

    def train(self, loop, steps, step_s=STEP_S):
        for _ in range(steps):
            if self.policy.is_due(loop, self.now):
                self.act(loop)
            self.policy.count_step(loop, self.now)
            self.step += 1
            self.wait(step_s)

    def wait(self, seconds):
        for _ in range(round(seconds / STEP_S)):
            self.now += STEP_S
            self.act()


def job(**plan):
    return Simulation(WindowPolicy(Schedule(**plan), rests=True))


def training():
    return WatchedLoop(Rank.WORKS)


@pytest.mark.parametrize(
    ("plan", "window"),
    [
        ({}, (65, 128, 2.0)),  # The first step is no part of the second of warm-up.
        ({"warmup": 0, "steps": 10}, (0, 10, 10 * STEP_S)),
        ({"warmup": 150, "steps": 7}, (150, 7, 7 * STEP_S)),
        ({"warmup": 5, "duration_s": 3}, (5, 192, 3.0)),
    ],
)
def test_the_window_follows_the_plan(plan, window):
    run = job(**plan)
    run.train(training(), 1000)
    assert run.settled == [window]


@pytest.mark.parametrize(("plan", "first_step"), [({}, 65 + 64), ({"warmup": 70}, 70)])
def test_after_a_dense_trial_the_loop_is_timed_for_a_second_without_the_profiler(plan, first_step):
    run = job(**plan)
    run.size = 2**20
    run.train(training(), 1000)
    assert run.settled == [(first_step, 128, 2.0)]


def test_slow_steps_with_a_dense_trace_are_timed_without_the_profiler_too():
    run = job()
    run.size = 2**24
    run.train(training(), 60, step_s=0.25)
    assert run.settled[0][0] == 8 + 10  # a trial of two seconds, and the longest rest


@pytest.mark.parametrize(("size", "next_trial"), [(2**24, None), (1000, 5)])
def test_the_first_trial_ends_once_it_may_be_slow_to_save(size, next_trial):
    run, loop = job(), training()
    run.size, run.growth = size, 2**30  # The model's weights do not count.
    run.train(loop, 4)
    run.growth += 2**26
    run.train(loop, 3)
    assert run.kept[:2] == (0, 5)
    assert (run.opened and run.opened[0]) == next_trial


def test_the_start_of_a_pass_is_not_missed_for_that():
    run, loop = job(), training()
    run.size = 2**20
    run.train(loop, 80)
    assert run.policy.end_rest(run.now)
    run.train(loop, 500)
    assert run.settled == [(80, 128, 2.0)]


def test_compiling_does_not_count_as_warm_up():
    run, loop = job(), training()
    run.train(loop, 1, step_s=30)
    run.train(loop, 500)
    assert run.settled == [(65, 128, 2.0)]


def test_a_script_that_ends_in_warm_up_leaves_its_start():
    run = job()
    run.train(training(), 20)
    run.stop()
    assert run.kept[:2] == (0, 20)


def test_a_preview_is_replaced_by_the_training():
    run = job(warmup=2, steps=10)
    run.train(training(), 5)
    run.train(training(), 50)
    assert [window[:2] for window in run.settled] == [(7, 10)]


@pytest.mark.parametrize(("goes_on_s", "settled"), [(5, 0), (15, 1)])
def test_a_loop_that_only_reads_is_reported_once_it_has_gone_on(goes_on_s, settled):
    run = job(warmup=0, steps=10)
    run.train(WatchedLoop(Rank.READS), int(goes_on_s / STEP_S))
    assert len(run.settled) == settled


def test_only_a_fit_gets_a_window_after_another_loop():
    run = job(warmup=2, steps=10)
    for loop in (training(), training(), WatchedLoop(Rank.FIT)):
        run.train(loop, 100)
    assert [window[0] for window in run.settled] == [2, 202]


@pytest.mark.parametrize("in_trial", [True, False])
def test_no_recording_ends_in_a_stall(in_trial):
    run, loop = job(), training()
    run.train(loop, 5 if in_trial else 100)
    opened = run.opened
    run.train(loop, 1, step_s=30)
    assert run.opened == opened
    run.train(loop, 1)
    assert run.kept[2] > 30


def test_a_window_does_not_wait_for_a_loop_that_has_ended():
    run = job()
    run.train(training(), 100)
    run.policy.may_be_over = True
    run.wait(6)
    assert [window[:2] for window in run.settled] == [(65, 35)]


def test_a_window_that_fills_the_memory_ends_at_once():
    run, loop = job(), training()
    run.train(loop, 80)
    run.growth = 2**30
    run.train(loop, 1, step_s=10)
    assert run.settled == [(65, 16, 2.0)]


def test_a_window_that_a_validation_fills_before_any_step_is_kept_and_not_tried_again():
    run, loop = job(warmup=10), training()
    run.train(loop, 10)
    for _ in range(3):
        run.act(ANY_LOOP)  # Validation begins.
        run.growth = 2**30
        run.wait(3)
        run.growth = 0
    assert (run.settled, run.opened) == ([(10, 0, 2.0)], None)


def test_a_buffer_that_fills_during_a_read_does_not_end_the_window_until_the_read_has():
    run, loop = Simulation(WindowPolicy(Schedule(), buffer_bytes=2**31)), training()
    run.train(loop, 80)
    run.growth = 2**30
    run.train(loop, 1, step_s=3)
    assert run.settled == []
    run.policy.may_be_over = True
    run.wait(STEP_S)
    assert [window[:2] for window in run.settled] == [(65, 16)]


def test_a_loop_inside_a_graph_gets_a_timed_window():
    run = job()
    run.train(WatchedLoop(Rank.WORKS, timed=True), 1, step_s=10)
    assert [window[1:] for window in run.settled] == [(128, 2.0)]


def test_a_long_warm_up_says_how_many_steps_need_no_look():
    run, loop = job(warmup=500, steps=10), training()
    run.train(loop, 200)
    assert run.policy.idle_steps == 300
    run.train(loop, 301)
    assert run.policy.idle_steps == 0


def test_another_profiler_puts_the_window_off():
    run, loop = job(warmup=0, steps=10), training()
    run.policy.postpone(run.now)
    run.train(loop, 100)
    assert run.settled[0][:2] == (32, 10)


def test_a_job_may_have_several_windows():
    run, loop = job(warmup=0, steps=10), training()
    for _ in range(3):
        run.train(loop, 200)
        run.policy.wants_another = True
    assert [window[:2] for window in run.settled] == [(0, 10), (200, 128), (400, 128)]


@pytest.mark.parametrize(("grows_after_s", "recorded_s"), [(5, 120), (20, 20)])
def test_a_block_is_cut_short_by_time_or_by_late_growth(grows_after_s, recorded_s):
    block = _Block()
    block.thread.close()
    block._store, block._recording = mock.Mock(), (recording := mock.Mock())
    for second in range(200):
        if block._recording:
            recording.configure_mock(
                seconds=second + 0.5, memory_growth_bytes=2**31 * (second >= grows_after_s)
            )
            block._protect_memory()
    assert recording.seconds == recorded_s + 0.5
    block._store.keep.assert_called_once_with(recording.stop())
