import pytest

from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.trials.script.stopwatch import Stopwatch, Wanted, speedup

WANTED = Wanted(least_s=4, longest_s=36, fewest_epochs=2)


class Job:
    """A script on a fake clock, which stops when the stopwatch has enough."""

    def __init__(self, wanted=WANTED):
        self.now, self.stopped = 0.0, False
        self.stopwatch = Stopwatch(wanted, lambda: self.now)

    def read(self, place, steps, step_s, *, length=None, start_s=0.0, work_s=0.001):
        if not self.stopped:
            loop = self.stopwatch.begin_pass(place, place, length)
            self.now += start_s
        for number in range(steps):
            if not self.stopped:
                self.now += step_s(number) if callable(step_s) else step_s
                self.stopwatch.step(loop, work_s)
                self.stopped = self.stopwatch.has_enough()
        return self

    @property
    def pace(self):
        return self.stopwatch.pace(script_ended=not self.stopped)


def epochs(count, *, start_s=0.0, validation_s=0.01):
    job = Job()
    for epoch in range(count):
        job.read("train", 100, 0.03 if epoch == 0 else 0.01, length=100, start_s=start_s)
        job.read("validation", 10, validation_s)
    return job


def test_an_epoch_holds_its_start_and_its_validation_and_the_first_is_left_out():
    slow, fast = epochs(50, start_s=0.5, validation_s=0.07), epochs(50)
    assert slow.pace.epochs == pytest.approx([0.022] * 3)
    assert speedup(slow.pace, fast.pace) == pytest.approx(2.2 / 1.1)
    assert (slow.pace.source, slow.pace.loops) == ("train", {0: 100, 1: 10})


def test_the_last_epoch_counts_when_the_script_ends():
    assert epochs(2).pace.epochs == pytest.approx([0.011])


@pytest.mark.parametrize(("length", "seconds"), [(ENDLESS, 4), (10**6, 4), (None, 9)])
def test_no_time_goes_on_an_epoch_that_is_out_of_reach(length, seconds):
    job = Job().read("train", 10**4, 0.01, length=length)
    assert job.now == pytest.approx(seconds, abs=0.1)
    assert (job.pace.epochs, job.pace.step_s) == ((), pytest.approx(0.01))


def test_a_look_at_the_data_and_a_count_of_it_are_not_the_training_loop():
    job = Job().read("plot", 9, 0.02, length=9).read("count", 5000, 0.002, work_s=1e-5)
    assert job.read("train", 10**4, 0.01, length=ENDLESS).pace.source == "train"


def test_a_loop_that_only_hands_its_elements_on_is_timed_if_there_is_no_other():
    assert Job().read("train", 10**5, 0.01, length=ENDLESS, work_s=1e-5).now == pytest.approx(18, abs=0.1)
    assert Job().read("train", 50, 0.01, work_s=1e-5).pace.step_s == pytest.approx(0.01)


def test_an_iterator_for_each_step_makes_no_epochs():
    job = Job()
    for _ in range(1000):
        job.read("train", 1, 0.005, length=ENDLESS, start_s=0.02)
    assert (job.pace.epochs, job.pace.step_s) == ((), pytest.approx(0.025))


@pytest.mark.parametrize(("fills_after", "reached"), [(1000, True), (10**4, False)])
def test_a_cache_is_timed_once_it_is_full_or_said_not_to_be(fills_after, reached):
    job = Job(Wanted(4, 36, 0, awaited_step_s=0.006))
    job.read("train", 10**5, lambda step: 0.01 if step < fills_after else 0.002, length=ENDLESS)
    assert job.pace.reached is reached
    assert job.pace.step_s == pytest.approx(0.002 if reached else 0.01, rel=0.05)


def test_it_knows_when_it_stopped_within_the_first_epoch():
    assert Job().read("train", 1000, 0.1, length=1000).pace.is_mid_epoch
    assert not Job().read("train", 1000, 0.1, length=ENDLESS).pace.is_mid_epoch
    assert not epochs(1).pace.is_mid_epoch
    assert not epochs(50).pace.is_mid_epoch
