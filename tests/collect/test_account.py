"""The ledger's arithmetic, on a fake clock."""

import functools
import json
import random
import sys
from dataclasses import replace
from threading import get_ident
from types import SimpleNamespace

import pytest

from tfdata_doctor import ledger as stored
from tfdata_doctor.analysis.job.profiling import without_profiling
from tfdata_doctor.collect.accounting import device
from tfdata_doctor.collect.accounting.loop_stats import LoopStats
from tfdata_doctor.collect.accounting.places import place_of
from tfdata_doctor.collect.accounting.time_account import Account, Wait
from tfdata_doctor.collect.script import Script as UsersScript
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop
from tfdata_doctor.result import Pause

SAVING = Pause(0.0, 0, "train.py:7", "save()")


class Script:
    def __init__(self):
        self.now = 50.0
        self.account = Account(self.now)

    def read(self, seconds, kind):
        self.now += seconds
        self.account.waited(self.now - seconds, self.now, kind)

    def step(self, loop, wait=0.0, model=0.01, *, fresh=False, shape=None, place=None):
        self.account.step(loop, self.now, fresh=fresh)
        if wait is not None:
            self.read(wait, Wait.START if fresh else Wait.ELEMENT)
        if shape:
            self.account.got_shape(shape)
        if place:
            self.account.saw(place)
        self.now += model

    def epoch(self, loop, steps, start=0.0, wait=0.0, model=0.01):
        self.read(start / 2, Wait.NEXT_START)
        for number in range(steps):
            self.step(loop, wait if number else start / 2, model, fresh=not number)
        self.step(loop, 0.0, 0.0)
        self.account.found_the_end()

    def ledger(self):
        """Also checks that every second has one owner."""
        ledger = self.account.snapshot(self.now).ledger("host", finished=True)
        edges = [ledger.setup_s, *(period.end_s for period in ledger.periods)]
        assert edges[:-1] == [period.start_s for period in ledger.periods]
        assert edges[-1] + ledger.closing_s == pytest.approx(self.now - 50, abs=1e-4)
        for period in ledger.periods:
            parts = [period.training, *filter(None, [period.validation]), *period.pauses]
            owned = sum(part.seconds for part in parts) + period.collector_s
            assert owned == pytest.approx(period.end_s - period.start_s, abs=1e-4)
        return ledger


def loop(rank=Rank.WORKS, **options):
    return WatchedLoop(rank, **{"read_floor_s": 0.0, **options})


def total(ledger, name, role="training"):
    return sum(getattr(getattr(period, role), name) for period in ledger.periods)


def test_each_epoch_has_its_start_its_waits_and_its_validation():
    script, training, validation = Script(), loop(), loop()
    script.now += 5
    for _ in range(3):
        script.epoch(training, 100, start=0.4, wait=0.005)
        script.epoch(validation, 20, start=1.0, wait=0.02, model=0.004)
    script.now += 2
    ledger = script.ledger()
    assert (ledger.setup_s, ledger.closing_s, ledger.last_epoch_ended) == (5, 2, True)
    assert [(period.epoch, period.epochs) for period in ledger.periods] == [(1, 1), (2, 1), (3, 1)]
    for period in ledger.periods:
        ours, theirs = period.training, period.validation
        assert (ours.steps, ours.model_s, ours.wait_s, ours.start_s) == pytest.approx((100, 1, 0.495, 0.4))
        assert (theirs.steps, theirs.model_s, theirs.lost_s) == pytest.approx((20, 0.08, 1.38))


def test_compiling_and_pauses_are_not_the_models():
    script, training = Script(), loop()
    for number in range(300):
        saves = number % 100 == 50
        model = 3.01 if number == 0 else 0.81 if saves else 0.01
        script.step(training, model=model, fresh=not number, place=SAVING if saves else None)
    ledger = script.ledger()
    assert (total(ledger, "compile_s"), total(ledger, "model_s")) == pytest.approx((3, 3))
    pauses = [pause for period in ledger.periods for pause in period.pauses]
    assert [(pause.source, pause.seconds) for pause in pauses] == [("train.py:7", pytest.approx(0.8))] * 3


def test_steps_that_always_vary_are_no_pauses():
    script, training, lengths = Script(), loop(), random.Random(0)
    for number in range(500):
        script.step(training, model=lengths.uniform(0.1, 0.4), fresh=not number, place=SAVING)
    ledger = script.ledger()
    assert sum(pause.seconds for period in ledger.periods for pause in period.pauses) < 0.02 * ledger.wall_s


@pytest.mark.parametrize(("compile_s", "repeats"), [(0.0, 10), (0.05, 10), (0.05, 1)])
def test_a_recompile_is_found_even_when_nearly_every_shape_is_new(compile_s, repeats):
    script, training = Script(), loop()
    for number in range(100):
        new = number % 10 < 9 or number >= 10 * repeats
        shape = (number if new else 0, 16)
        script.step(training, model=0.01 + new * compile_s, fresh=not number, shape=shape, place=SAVING)
    script.step(training, model=0.01, shape=(0, 16))
    ledger = script.ledger()
    pauses = [pause for period in ledger.periods for pause in period.pauses]
    assert ledger.training.shapes == 100 - repeats
    assert sum(pause.seconds for pause in pauses if pause.recompiles) == pytest.approx(
        (98 - repeats) * compile_s
    )


def test_the_cost_of_the_call_itself_is_not_lost_time():
    script = Script()
    script.epoch(loop(read_floor_s=0.0006), 1000, wait=0.0003, model=0.001)
    ledger = script.ledger()
    assert total(ledger, "host_wait_s") == pytest.approx(0.3, abs=0.001)
    assert total(ledger, "wait_s") < 0.002


@pytest.mark.parametrize(("input_s", "lost_s"), [(0.005, 0), (0.01, 0), (0.014, 0.004), (0.05, 0.04)])
def test_waiting_is_lost_only_while_the_device_is_idle(input_s, lost_s):
    """The model takes 10 ms on a device that queues up to 32 steps, and the script logs every 100."""
    script, training, device_done = Script(), loop(), 0.0
    for number in range(2000):
        stats = script.account.stepping
        if stats and stats.wants_probe(script.now):
            start, script.now = script.now, max(script.now, device_done)
            script.account.probed(start, script.now, script.now - start)
        script.step(training, input_s, 0.0001, fresh=not number, place=SAVING)
        device_done = max(device_done, script.now) + 0.01
        script.now = max(script.now, device_done - (0 if number % 100 == 99 else 0.32))
    ledger = script.ledger()
    assert ledger.training.model_step_s == pytest.approx(0.01, rel=0.02)
    assert total(ledger, "host_wait_s") == pytest.approx(2000 * input_s)
    assert total(ledger, "wait_s") / 2000 == pytest.approx(lost_s, abs=0.0004)
    assert not any(period.pauses for period in ledger.periods)


@pytest.mark.parametrize(
    ("rank", "steps"), [(Rank.WORKS, 1), (Rank.WORKS, 5), (Rank.READS, 500), (Rank.WORKS, 30)]
)
def test_a_loop_before_training_is_set_up(rank, steps):
    script, training = Script(), loop()
    script.epoch(loop(rank), steps, wait=0.01)
    began = script.now - 50
    for _ in range(2):
        script.epoch(training, 100, start=0.2)
    ledger = script.ledger()
    assert (ledger.setup_s, ledger.validation) == (pytest.approx(began), None)
    assert [(period.training.steps, period.training.start_s) for period in ledger.periods] == [(100, 0.2)] * 2


def test_one_slow_timing_of_the_device_is_passed_over_and_a_slower_model_is_not():
    stats, seen = LoopStats(loop()), []
    for device_s in (0.01, 0.02, 0.02, 0.02):
        stats.steps += 1000
        for _ in range(6):
            stats.steps += 1
            stats.learn_probe(0.0, 0.0, device_s)
        seen.append(stats.model_step_s)
    assert seen == [0.01, 0.01, 0.01, 0.02]


@pytest.mark.parametrize(
    ("first_s", "epochs", "is_replaced"), [(0.0004, 6, True), (0.0004, 1, False), (0.02, 6, False)]
)
def test_epochs_of_batches_replace_one_quick_pass_over_the_rows(first_s, epochs, is_replaced):
    script, first, batches, validation = Script(), loop(), loop(), loop()
    script.epoch(first, 1000, model=first_s)
    for _ in range(epochs):
        script.epoch(batches, 50)
        script.epoch(validation, 10)
    assert script.account.is_training(batches if is_replaced else first)
    script.ledger()


def test_a_last_test_is_no_validation():
    script, training = Script(), loop()
    for _ in range(2):
        script.epoch(training, 100)
    script.epoch(loop(), 10, wait=0.1)
    ledger = script.ledger()
    assert (ledger.validation, ledger.closing_s) == (None, pytest.approx(1.0))


def test_a_second_input_of_each_step_belongs_to_training():
    script, real, fake = Script(), loop(), loop()
    for number in range(100):
        script.step(real, 0.002, 0.0, fresh=not number)
        script.step(fake, 0.003, 0.01, fresh=not number)
    ledger = script.ledger()
    assert ledger.validation is None
    assert (total(ledger, "steps"), total(ledger, "lost_s")) == pytest.approx((100, 0.5), abs=0.01)


def test_a_loop_whose_reads_are_hidden_says_so_and_still_shows_slow_starts():
    script, fit = Script(), loop(Rank.FIT)
    for number in range(60):
        script.step(fit, None, 0.1 if number % 20 else 1.1, fresh=not number % 20)
    ledger = script.ledger()
    assert not ledger.training.waits_known
    assert [period.training.start_s for period in ledger.periods] == pytest.approx([0, 1, 1])


def test_a_stall_that_is_still_going_on_is_counted():
    script, training = Script(), loop()
    script.epoch(training, 20)
    script.step(training, fresh=True)
    script.account.step(training, script.now, fresh=False)
    script.account.reading_since, script.now = script.now, script.now + 60
    assert script.ledger().periods[-1].training.wait_s == pytest.approx(60)


@pytest.mark.parametrize("epochs", [1, 3000])
def test_a_week_stays_small_and_whole(epochs):
    script, training = Script(), loop()
    places = [Pause(0.0, 0, f"a/long/path/to/train.py:{line}", "x" * 200) for line in range(50)]
    for number in range(30_000):
        model = 100 if number % 10 == 9 else 10
        fresh = not number % (30_000 // epochs)
        script.step(training, 1, model, fresh=fresh, place=places[number // 10 % 50])
    ledger = script.ledger()
    assert ledger.wall_s > 6.9 * 86400
    assert (total(ledger, "steps"), sum(period.epochs for period in ledger.periods)) == (30_000, epochs)
    assert ledger.periods[0].epochs == 1
    text = stored.dumps(ledger)
    assert len(text) < 2**20
    assert stored.loads(text.encode()) == ledger
    assert json.loads(text)["format_version"] == 1


@pytest.mark.parametrize(("windows", "steps_waiting"), [(1, 97 * 0.01), (2, 41 * 0.01 + 56 * 0.03)])
def test_a_job_that_ends_with_its_first_window_is_judged_by_the_steps_before_it(windows, steps_waiting):
    script, training = Script(), loop()
    for profiling, steps, wait in [(False, 41, 0.01), (True, 56, 0.03)]:
        script.account.profiling = profiling
        for _ in range(steps):
            script.step(training, wait)
    window = stored.Window("run", "training", 0, 1)
    ledger = without_profiling(replace(script.ledger(), windows=(window,) * windows))
    assert total(ledger, "wait_s") == pytest.approx(steps_waiting, abs=0.02)
    assert total(ledger, "host_wait_s") == pytest.approx(steps_waiting, abs=0.05)


def test_steps_that_buffers_serve_after_a_save_do_not_count_as_the_usual_pace():
    script, training = Script(), loop()
    for number in range(80):
        if number == 20:
            script.now += 1
            script.account.held(script.now - 1, script.now)
        script.step(training, 0.0 if 20 <= number < 24 else 0.03)
    assert script.account.steady_s / script.account.steady_steps == pytest.approx(0.04)
    assert [period.training.steps for period in script.ledger().periods if period.profiled_s] == [10]


def test_the_launcher_of_our_command_is_not_where_a_pause_is_called_from(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text("import sys\nsys.modules['asks']()\n")
    places = []
    monkeypatch.setitem(sys.modules, "__main__", None)
    monkeypatch.setitem(sys.modules, "asks", functools.partial(places.extend, map(place_of, [get_ident()])))
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    UsersScript(str(tmp_path / "train.py"), (), False).run()
    assert [(place.code, place.called_from) for place in places] == [("sys.modules['asks']()", None)]


def test_the_autotuners_seconds_in_an_older_ledger_are_kept_as_a_pause():
    periods = [
        {"start_s": 0, "end_s": 3, "epoch": 1, "epochs": 1, "training": {"model_s": 1}, "autotuner_s": 2},
        {"start_s": 3, "end_s": 4, "epoch": 2, "epochs": 1, "training": {"model_s": 1}, "autotuner_s": 0},
    ]
    text = json.dumps({"format_version": 1, "host": "host", "wall_s": 4, "periods": periods})
    assert [period.pauses for period in stored.loads(text.encode()).periods] == [(Pause(2, 1),), ()]


@pytest.mark.parametrize(("shapes", "quick_s"), [(1, 0.004), (5, None)])
def test_the_quickest_steps_are_of_whole_batches_of_one_shape(shapes, quick_s):
    script, training = Script(), loop()
    for _ in range(4):
        for number, model in enumerate([0.01] * 8 + [0.004, 0.01, 0.001]):  # The last batch is small.
            script.step(training, 0.02, model, fresh=not number, shape=(number % shapes,))
    assert script.ledger().training.quick_step_s == quick_s


def test_where_shapes_vary_the_steps_after_rests_give_the_models_own_pace():
    script, training = Script(), loop()
    for number in range(60):
        script.step(training, 0.03, 0.0, fresh=not number, shape=(number % 7,))
        alone = script.account.stepping.take_rest()
        script.now += 0.001 if number % 7 == 0 else 0.006 if alone else 0.01  # One shape is tiny.
    assert script.ledger().training.quick_step_s == pytest.approx(0.006)


def run_with_rests(wait, idle_s=0.0):
    """Return the steps that rested, and the ledger. A rest lasts one step of the input, or is all idle."""
    script, training, rested = Script(), loop(), []
    for number in range(1, 101):
        script.step(training, wait, 0.0, fresh=number == 1)
        if longest_s := script.account.stepping.take_rest():
            assert longest_s == pytest.approx((4 if wait > 0.0025 else 1) * (wait + 0.01), rel=0.1)
            start, script.now = script.now, script.now + (idle_s or wait + 0.01)
            script.account.rested(start, script.now, idle_s)
            rested.append(number)
        script.now += 0.01
    return rested, script.ledger()


def test_a_slow_input_rests_a_few_times_and_the_lost_overlap_is_the_collectors():
    rested, ledger = run_with_rests(wait=0.03)
    assert rested == [11, 16, 21, 26, 31, 36]
    assert sum(period.collector_s for period in ledger.periods) == pytest.approx(0.06)
    assert (total(ledger, "model_s"), total(ledger, "lost_s")) == pytest.approx((1, 0.03 * 106))


@pytest.mark.parametrize(("wait", "rests"), [(0.04, 1), (0.005, 6)])
def test_an_input_that_is_slow_without_computing_rests_only_once(wait, rests):
    assert len(run_with_rests(wait, idle_s=0.02)[0]) == rests


def test_a_rest_is_no_work_of_the_loops():
    script, counting = Script(), loop()
    script.step(counting, 0.001, 0.0, fresh=True)
    counting.last_read_end = start = script.now
    script.account.rested(start, start + 0.02, 0.02)
    counting.note_read(start + 0.02003)
    assert counting.reads_after_work == 0


@pytest.mark.parametrize(("idle_s", "rests"), [(0.02, 1), (0.0, 6)])
def test_an_input_that_keeps_up_rests_again_only_if_it_computes_beside_the_model(idle_s, rests):
    assert len(run_with_rests(0.0005, idle_s)[0]) == rests


def test_an_input_that_only_just_falls_behind_never_rests():
    assert run_with_rests(wait=0.002)[0] == []


def test_the_rest_of_an_input_that_keeps_up_is_not_taken_for_waiting():
    script, training = Script(), loop()
    for number in range(20):
        script.step(training, 0.0, 0.01, fresh=not number)
    start, script.now = script.now, script.now + 1
    script.account.rested(start, script.now)
    script.step(training, 0.0, 0.01)
    assert total(script.ledger(), "lost_s") == 0


@pytest.mark.parametrize("tick_s", [0.001, 0.004, 0.0156])
def test_a_rest_lasts_until_the_input_stops_though_its_cpu_time_comes_in_ticks(monkeypatch, tick_s):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    clock.process_time = lambda: min(clock.now, 0.3) // tick_s * tick_s
    monkeypatch.setattr(device, "time", clock)
    idle_s = device.wait_for_threads(longest_s=1)
    assert clock.now - idle_s == pytest.approx(0.3, abs=0.021)


@pytest.mark.parametrize(("read_s", "quick_s"), [(0.0002, 0.0102), (0.02, 0.0106)])
def test_the_quickest_step_holds_the_cost_of_a_read_and_no_waiting(read_s, quick_s):
    script, training = Script(), loop(read_floor_s=0.0006)
    for number in range(20):
        script.step(training, read_s if number == 12 else 0.03, fresh=not number)
    assert script.ledger().training.quick_step_s == quick_s
