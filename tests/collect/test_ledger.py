"""The ledger of real loops, against a stopwatch in the same run."""

import contextlib
import importlib.util
import itertools
import subprocess
import threading
import time
import timeit

import numpy as np
import pytest

import tfdata_doctor
from tests.collect import support
from tests.collect.support import points_at, stored_context, stored_ledger
from tfdata_doctor.collect import watcher
from tfdata_doctor.collect.accounting.device import wait_for_devices
from tfdata_doctor.collect.collector import Collector
from tfdata_doctor.collect.window.schedule import Schedule

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore:`shuffle=True`")]
tf = pytest.importorskip("tensorflow")


@pytest.fixture
def watch(tmp_path):
    """Call a function as `run` would a script, and return its ledger."""

    def call(script, plan=None, **options):
        collector = Collector(tmp_path, plan or Schedule(warmup=12, steps=10), speak=False, **options)
        collector.start()
        try:
            script()
        finally:
            collector.stop()
        return stored_ledger(tmp_path)

    return call


def total(ledger, name, role="training"):
    return sum(getattr(getattr(period, role), name) for period in ledger.periods if getattr(period, role))


def pauses(ledger):
    return sorted(
        (pause for period in ledger.periods for pause in period.pauses), key=lambda one: -one.seconds
    )


def slow(count, seconds, row=lambda _: np.ones((2, 1), np.float32)):
    def load(number):
        time.sleep(seconds)
        return row(number)

    rows = tf.data.Dataset.range(count).map(lambda n: tf.numpy_function(load, [n], tf.float32))
    return rows.map(lambda x: (tf.reshape(x, [-1, 1]),) * 2)


def save_checkpoint():
    time.sleep(1)  # pause


def test_the_ledger_agrees_with_a_stopwatch(watch):
    watched = {"training": 0.0, "validation": 0.0}

    def epoch(role, dataset):
        start = time.perf_counter()
        for _ in dataset:
            watched[role] += time.perf_counter() - start
            time.sleep(0.005)
            start = time.perf_counter()
        watched[role] += time.perf_counter() - start

    def script():
        options = tf.data.Options()
        options.autotune.enabled = False  # Nothing reads ahead, so each sleep is waited for.
        training, validation = slow(30, 0.02).with_options(options), slow(8, 0.03).with_options(options)
        for number in range(3):
            epoch("training", training)
            if number == 1:
                save_checkpoint()  # calls it
            epoch("validation", validation)

    ledger = watch(script)
    owned_s = sum(total(ledger, "seconds", role) for role in ("training", "validation"))
    owned_s += sum(pause.seconds for pause in pauses(ledger)) + sum(one.collector_s for one in ledger.periods)
    assert ledger.setup_s + owned_s + ledger.closing_s == pytest.approx(ledger.wall_s, abs=1e-3)
    for role, slept_s in (("training", 90 * 0.02), ("validation", 24 * 0.03)):
        assert 0.95 * slept_s < total(ledger, "lost_s", role) < watched[role]
    assert [(period.training.steps, period.validation.steps) for period in ledger.periods] == [(30, 8)] * 3
    (pause,) = [pause for pause in pauses(ledger) if points_at(pause.source, __file__, "pause")]
    assert points_at(pause.called_from, __file__, "calls it")
    assert ledger.finished


@pytest.mark.parametrize(("rows", "has_ended"), [(20, True), (30, False)])
def test_a_read_that_raises_ends_an_epoch_only_at_the_end_of_the_data(watch, rows, has_ended):
    def script():
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            for _ in tf.data.Dataset.range(rows).map(lambda n: 1 // (25 - n)):
                time.sleep(0.002)

    assert watch(script).last_epoch_ended == has_ended


def test_an_iterator_for_each_step_is_its_own_cause(watch, tmp_path):
    def script():
        dataset = slow(5, 0.002).repeat()
        for _ in range(30):
            next(iter(dataset))  # restarts
            time.sleep(0.002)

    ledger = watch(script)
    assert points_at(ledger.training.restart_source, __file__, "restarts")
    assert (ledger.periods[-1].epoch, total(ledger, "steps"), total(ledger, "wait_s")) == (1, 30, 0)
    assert total(ledger, "restart_s") > 29 * 0.002
    assert any(site.api == "iter" for site in stored_context(tmp_path).sites)


def test_freeing_an_iterator_is_part_of_the_wait(watch):
    reading, leaving = threading.Event(), threading.Event()

    def row(number):
        if number == 2:
            reading.set()
            leaving.wait()
            time.sleep(0.4)
        return np.ones((2, 1), np.float32)

    def script():
        dataset = slow(100, 0, row).prefetch(1)
        for _ in range(4):
            reading.clear()
            leaving.clear()
            for step, _ in enumerate(dataset):
                if step == 1:
                    reading.wait()
                    leaving.set()
                    break  # The prefetch is in the middle of the third element.

    ledger = watch(script, profiles=False)
    assert [period.training.steps for period in ledger.periods] == [2] * 4
    assert all(period.training.lost_s > 0.1 for period in ledger.periods[:-1])
    assert ledger.closing_s > 0.1


def test_making_a_distributed_iterator_is_part_of_an_epochs_start(watch, monkeypatch):
    from tensorflow.python.ops import gen_dataset_ops

    def slowly(*arguments, **words):
        time.sleep(0.3)
        return begin(*arguments, **words)

    begin = gen_dataset_ops.multi_device_iterator_init
    monkeypatch.setattr(gen_dataset_ops, "multi_device_iterator_init", slowly)

    def script():
        with tf.distribute.MirroredStrategy(["CPU"]).scope():
            model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
            model.compile("sgd", "mse")
        rows = tf.data.Dataset.from_tensor_slices((np.ones((24, 1), np.float32),) * 2)
        model.fit(rows.batch(2), epochs=3, verbose=0)

    assert all(period.training.start_s >= 0.3 for period in watch(script, profiles=False).periods[1:])


def test_zipped_datasets_take_one_step_together(watch):
    def script():
        for _ in range(2):
            for _ in zip(slow(15, 0), slow(15, 0), strict=False):
                time.sleep(0.002)

    ledger = watch(script)
    assert [period.training.steps for period in ledger.periods] == [15, 15]
    assert (ledger.validation, ledger.training.restart_source) == (None, None)


@pytest.mark.skipif(not hasattr(tf.data.experimental, "get_model_proto"), reason="TensorFlow is too old")
def test_stages_get_their_real_sizes(watch, tmp_path):
    def script():
        rows = tf.data.Dataset.range(500).map(lambda n: tf.zeros([100 + 0 * n])).cache().shuffle(50).repeat()
        for _ in rows.map(lambda row: tf.tile(row, [3])).batch(4).take(40):
            time.sleep(0.002)

    assert watch(script).training.caches
    _, first_map, cache, shuffle, _, second_map, batch, _ = [
        site for site in stored_context(tmp_path).sites if site.file.endswith("test_ledger.py")
    ][-8:]
    assert [site.element_bytes for site in (first_map, second_map, batch)] == [400, 1200, 4800]
    assert shuffle.buffered_bytes == pytest.approx(50 * 400, rel=0.05)
    assert cache.buffered_bytes > 22 * 4 * 400


def test_a_loop_inside_a_graph_has_unknown_waits(watch):
    @tf.function
    def script(dataset):
        for _ in dataset:
            pass

    ledger = watch(lambda: script(slow(20, 0.005)))
    assert not ledger.training.waits_known
    assert total(ledger, "model_s") > 20 * 0.005


@pytest.mark.parametrize(("package", "steps_per_execution"), [("keras", 1), ("keras", 4), ("tf_keras", 1)])
def test_a_fit_has_epochs_validation_and_its_callbacks_pauses(watch, package, steps_per_execution):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    keras = importlib.import_module(package)

    class Checkpoint(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            if epoch == 1:
                save_checkpoint()

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    data = {"x": slow(16, 0.01), "validation_data": slow(12, 0.01)}
    fits = []
    ledger = watch(
        lambda: fits.append(model.fit(**data, epochs=3, verbose=0, callbacks=[Checkpoint()])), log_wait=True
    )
    steps = [(period.training.steps, period.validation.steps) for period in ledger.periods]
    assert steps == [(16 // steps_per_execution, 12 // steps_per_execution)] * 3
    assert any(pause.callback and points_at(pause.source, __file__, "pause") for pause in pauses(ledger))
    reads_in_python = steps_per_execution == 1
    assert ledger.training.waits_known == ("input_wait_s" in fits[0].history) == reads_in_python
    if reads_in_python:
        lost = [period.training.lost_s + period.validation.lost_s for period in ledger.periods]
        freeing_s = sum(period.training.start_s + period.validation.start_s for period in ledger.periods)
        assert 0 < sum(lost) - freeing_s <= sum(fits[0].history["input_wait_s"]) <= sum(lost) + 1e-3


def test_the_callback_adds_the_wait_to_the_logs_of_callbacks_before_it(tmp_path):
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    callback = tfdata_doctor.KerasCallback(tmp_path, log_wait=True)
    model.fit(
        slow(12, 0.02), verbose=0, callbacks=[tf.keras.callbacks.CSVLogger(tmp_path / "log.csv"), callback]
    )
    assert "input_wait_fraction,input_wait_s" in (tmp_path / "log.csv").read_text()
    assert callback.diagnosis.job.finished


@pytest.mark.skipif(importlib.util.find_spec("jax") is None, reason="JAX is not installed")
def test_a_job_without_tfdata_gets_an_early_answer_and_its_ledger_survives_a_kill(tmp_path):
    script = support.SCRIPTS / "py_dataset.py"
    environment = {**support.ENVIRONMENT, "KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    with subprocess.Popen(
        [*support.DOCTOR, "run", script], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline() == "\n"
            assert process.stdout.readline().startswith("Input-bound so far")
        finally:
            process.kill()
    ledger = stored_ledger(tmp_path / "tfdata-profile")
    assert (ledger.finished, ledger.windows, ledger.training.uses_tfdata) == (False, (), False)
    assert points_at(ledger.training.sites[0].function_line, script, "planted")
    assert [file.path for file in ledger.files] == [str(script)]
    assert tfdata_doctor.diagnose(tmp_path / "tfdata-profile").job.verdict == "input_bound"


@pytest.mark.parametrize(("input_steps", "least", "most"), [(0.25, 0, 0.2), (6, 0.3, 0.97)])
def test_under_jax_only_waiting_that_the_model_does_not_cover_is_lost(watch, input_steps, least, most):
    """The host waits for nearly all of both. `test_account` has the exact arithmetic."""
    jax = pytest.importorskip("jax")
    step, first = jax.jit(lambda weights: weights @ weights @ weights), jax.numpy.eye(640)
    step_s = min(timeit.repeat(lambda: step(first).block_until_ready(), number=1, repeat=8))

    def script():
        weights, dataset = first, slow(20, input_steps * step_s)
        for _ in range(2):
            for _ in dataset:
                weights = step(weights)
            weights.block_until_ready()

    last = watch(script, profiles=False).periods[-1].training
    assert least <= last.wait_s / (last.host_wait_s - last.start_s) < most


def test_tensorflows_queue_is_waited_for():
    ran = []
    step = tf.function(
        lambda: tf.numpy_function(lambda: time.sleep(0.2) or ran.append(1) or True, [], tf.bool)
    )
    with tf.experimental.async_scope():
        step()
        wait_for_devices()
        assert ran


def test_each_call_that_is_given_an_iterator_is_a_step_and_each_iterator_an_epoch(watch):
    step = tf.function(lambda iterator: next(iterator))

    def script():
        training, validation = slow(12, 0), slow(4, 0)
        for _ in range(3):
            iterator = iter(training)
            for _ in range(12):
                step(iterator)
            iterator = iter(validation)
            for _ in range(4):
                step(iterator)

    ledger = watch(script)
    assert [(period.training.steps, period.validation.steps) for period in ledger.periods] == [(12, 4)] * 3
    assert not ledger.training.waits_known


@pytest.mark.parametrize("is_counted", [True, False])
def test_a_trainer_that_reads_before_its_step_has_its_device_timed_before_the_read(
    watch, monkeypatch, is_counted
):
    """As on PyTorch, where the read's copy waits for the device, and leaves nothing to time."""
    pytest.importorskip("keras", minversion="3")
    from keras.src import callbacks
    from keras.src.trainers.epoch_iterator import EpochIterator

    events, row = [], np.ones((2, 1), np.float32)
    monkeypatch.setattr(watcher, "wait_for_devices", lambda: events.append("probe") or 0.01)

    class Rows(tf.keras.utils.PyDataset):
        def __len__(self):
            return 12

        def __getitem__(self, _):
            events.append("read")
            return row, row

    def fit():
        told = callbacks.CallbackList()
        told.on_train_begin()
        for epoch in range(2):
            told.on_epoch_begin(epoch)
            rows = Rows()
            for step, *_ in EpochIterator(rows if is_counted else (rows[n] for n in range(12))):
                told.on_train_batch_begin(step)
                events.append("model")
                told.on_train_batch_end(step)
            told.on_epoch_end(epoch)
        told.on_train_end()

    ledger = watch(fit)
    assert {before for before, event in itertools.pairwise(events) if event == "probe"} == {"model"}
    assert [period.training.steps for period in ledger.periods] == [12, 12]
    assert ledger.training.model_step_s >= 0.01
