"""A trial's pace, read from its ledger: first on a fake clock, then from real scripts."""

import importlib.util
import textwrap
from pathlib import Path

import pytest

from tests.collect.test_account import SAVING, loop
from tests.collect.test_account import Script as FakeScript
from tfdata_doctor.collect.accounting.time_account import Wait
from tfdata_doctor.collect.script import Script
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.trials.script import trial
from tfdata_doctor.trials.script.pace import Wanted, has_enough, pace_of, speedup

WANTED = Wanted(least_s=4, longest_s=36, fewest_epochs=2)


class FakeTrial(FakeScript):
    """It stops when its ledger holds enough."""

    def __init__(self, wanted=WANTED, length=None):
        super().__init__()
        self.wanted, self.length, self.stopped = wanted, length, False
        self.training, self.validation = loop(), loop()

    def read_on(self, reader, steps, wait_s, *, start_s=0.0, fresh=True):
        for number in range(steps):
            if reader is self.training and self.account.training and number % 10 == 1:
                self.stopped = self.stopped or has_enough(self.so_far(), self.wanted, self.length)
            if self.stopped:
                break
            if not number:
                self.read(start_s, Wait.NEXT_START)
            wait = wait_s(number) if callable(wait_s) else wait_s
            self.step(reader, wait, 0.001, fresh=fresh and not number)
        return self

    def train(self, steps, wait_s, **options):
        return self.read_on(self.training, steps, wait_s, **options)

    def so_far(self, finished=False):
        return self.account.snapshot(self.now).ledger("host", finished=finished)

    @property
    def pace(self):
        return pace_of(self.so_far(not self.stopped), self.wanted, self.length, {})


def epochs(count, *, start_s=0.0, validation_s=0.009, one_iterator=False):
    job = FakeTrial(length=100)
    for epoch in range(count):
        job.train(100, 0.009 if epoch else 0.029, start_s=start_s, fresh=not (epoch and one_iterator))
        job.read_on(job.validation, 10, validation_s)
    return job


def test_an_epoch_holds_its_start_and_its_validation_and_the_first_is_left_out():
    slow, fast = epochs(50, start_s=0.5, validation_s=0.069), epochs(50)
    assert slow.pace.epochs == pytest.approx([0.022] * 3)
    assert speedup(slow.pace, fast.pace) == pytest.approx(2.2 / 1.1)


def test_where_one_iterator_serves_them_all_a_validation_ends_an_epoch():
    assert epochs(50, validation_s=0.069, one_iterator=True).pace.epochs == pytest.approx([0.017] * 3)


def test_the_last_epoch_counts_when_the_script_ends():
    assert epochs(2).pace.epochs == pytest.approx([0.011])


@pytest.mark.parametrize(("length", "seconds"), [(ENDLESS, 4), (10**6, 4), (None, 9)])
def test_no_time_goes_on_an_epoch_that_is_out_of_reach(length, seconds):
    job = FakeTrial(length=length).train(10**4, 0.009)
    assert job.so_far().wall_s == pytest.approx(seconds, abs=0.15)
    assert (job.pace.epochs, job.pace.step_s) == ((), pytest.approx(0.01, rel=0.01))


@pytest.mark.parametrize(
    ("pauses_at", "step_s"), [((0, 1), 0.01), ((150,), 0.01), (range(50, 400, 100), 0.03)]
)
def test_compiling_and_a_lone_pause_are_no_steps_and_pauses_that_recur_are(pauses_at, step_s):
    job = FakeTrial()
    for number in range(400):
        job.step(job.training, model=0.01 + 2 * (number in pauses_at), fresh=not number, place=SAVING)
    assert job.pace.step_s == pytest.approx(step_s, rel=0.2)


@pytest.mark.parametrize(("fills_after", "reached"), [(1000, True), (10**4, False)])
def test_a_cache_is_timed_once_it_is_full_or_said_not_to_be(fills_after, reached):
    job = FakeTrial(Wanted(4, 36, 0, awaited_step_s=0.006), ENDLESS)
    job.train(10**5, lambda step: 0.009 if step < fills_after else 0.001)
    assert job.pace.reached is reached
    assert job.pace.step_s == pytest.approx(0.002 if reached else 0.01, rel=0.05)


def test_it_knows_when_it_stopped_within_the_first_epoch():
    assert FakeTrial(length=1000).train(1000, 0.1).pace.is_mid_epoch
    assert not FakeTrial(length=ENDLESS).train(1000, 0.1).pace.is_mid_epoch
    assert not epochs(1).pace.is_mid_epoch
    assert not epochs(50).pace.is_mid_epoch


@pytest.fixture
def tried(tmp_path, monkeypatch):
    def run(source, purpose="time", loops=None):
        Path("train.py").write_text("import time, tensorflow as tf\n" + textwrap.dedent(source))
        order = trial.Assignment(Script("train.py", (), False), purpose, {}, Wanted(999, 999, 2), loops or {})
        return trial.run(order, 250)

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.tensorflow
@pytest.mark.skipif(importlib.util.find_spec("jax") is None, reason="JAX is not installed")
def test_a_step_that_runs_behind_the_host_is_timed_whole(tried):
    outcome = tried("""
        import jax, timeit
        step, weights = jax.jit(lambda x: x @ x @ x), jax.numpy.eye(700)
        def quickest_s():
            return min(timeit.repeat(lambda: step(weights).block_until_ready(), number=1, repeat=8))
        before_s = quickest_s()
        for _ in tf.data.Dataset.range(40):  # JAX queues 32 of them.
            weights = step(weights)
        raise ValueError(min(before_s, quickest_s()))  # Nothing else leaves a trial.
    """)
    assert outcome.pace.step_s > 0.7 * float(outcome.failure.removeprefix("ValueError: "))


@pytest.mark.tensorflow
def test_the_training_loop_is_timed_without_its_second_compilation(tried):
    pace = tried("""
        @tf.function
        def step(iterator, again):
            time.sleep(3 * again)
            return next(iterator)
        numbers = tf.data.Dataset.range(50)
        len(list(numbers))
        iterator = iter(numbers.map(tf.square))
        for number in range(8):
            step(iterator, number > 0)
    """).pace
    assert (pace.source, pace.loops) == ("train.py:11", {1: None})
    assert pace.step_s < 3 / 16


@pytest.mark.tensorflow
def test_the_ceiling_feeds_training_and_validation_of_unknown_length(tried):
    source = """
        def numbers(count):
            return tf.data.Dataset.range(count).filter(lambda _: True)
        training, validation, seen = numbers(30), numbers(4), []
        for _ in range(3):
            for number in training:
                time.sleep(0.001)
                seen.append(int(number))
            for number in validation:
                seen.append(int(number))
        assert len(seen) == 3 * 34
    """
    loops = tried(source).pace.loops
    assert loops == {0: 30, 1: 4}
    fed = tried(source + "    assert not any(seen)", "ceiling", loops)
    assert (fed.output, len(fed.pace.epochs)) == ("", 2)


@pytest.mark.tensorflow
def test_a_function_that_is_given_the_dataset_is_timed_by_its_calls_and_can_be_fed(tried):
    source = """
        @tf.function
        def epoch(dataset):
            total = tf.constant(0, tf.int64)
            for number in dataset:
                total += number
            return total
        totals = [int(epoch(tf.data.Dataset.range(1, 5))) for _ in range(6)]
        assert totals == [4] * 6
    """
    fed = tried(source, "ceiling", {0: 0})
    assert (fed.output, len(fed.pace.epochs), fed.pace.loops) == ("", 5, {0: 0})
