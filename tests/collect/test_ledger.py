"""The ledger of real loops, against a stopwatch in the same run."""

import importlib.util
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfdata_doctor
from tests.collect import support
from tests.collect.support import points_at, stored_context, stored_ledger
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
        start = time.perf_counter()
        training, validation = slow(30, 0.02), slow(8, 0.03)
        for number in range(3):
            epoch("training", training)
            if number == 1:
                save_checkpoint()  # calls it
            epoch("validation", validation)
        watched["wall"] = time.perf_counter() - start

    ledger = watch(script)
    ours_s = sum(period.collector_s for period in ledger.periods)  # The stopwatch takes it for waiting.
    lost = {role: total(ledger, "lost_s", role) for role in ("training", "validation")}
    owned_s = sum(total(ledger, "seconds", role) for role in lost) + sum(
        pause.seconds for pause in pauses(ledger)
    )
    assert ledger.setup_s + owned_s + ours_s + ledger.closing_s == pytest.approx(watched["wall"], rel=0.02)
    for role, lost_s in lost.items():
        assert -0.05 < (watched[role] - lost_s) / watched["wall"] < 0.05 + ours_s / watched["wall"]
    assert sum(lost.values()) + ours_s == pytest.approx(
        watched["training"] + watched["validation"], abs=0.05 * watched["wall"]
    )
    assert [(period.training.steps, period.validation.steps) for period in ledger.periods] == [(30, 8)] * 3
    pause = pauses(ledger)[0]
    assert points_at(pause.source, __file__, "pause")
    assert points_at(pause.called_from, __file__, "calls it")
    assert ledger.finished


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
    def script():
        dataset = slow(100, 0.15).prefetch(1)
        for _ in range(4):
            for step, _ in enumerate(dataset):
                time.sleep(0.002)
                if step == 1:
                    break  # The prefetch is in the middle of the third element.

    ledger = watch(script)
    assert total(ledger, "lost_s") > 2 * 4 * 0.15 + 0.15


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
        assert sum(fits[0].history["input_wait_s"]) == pytest.approx(sum(lost), rel=0.05)
        assert sum(lost) > 0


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


@pytest.mark.parametrize("input_steps", [0.5, 1, 2])
def test_under_jax_only_waiting_that_the_model_does_not_cover_is_lost(watch, input_steps):
    jax = pytest.importorskip("jax")
    train_step = jax.jit(
        lambda weights, batch: jax.numpy.tanh(weights @ weights + batch.sum()) @ weights / 1000
    )
    first = jax.numpy.eye(640)
    for _ in range(2):
        start = time.perf_counter()
        train_step(first, np.ones((2, 1), np.float32)).block_until_ready()
    dataset = slow(30, input_steps * (time.perf_counter() - start)).prefetch(1)
    steps = []

    def done_at(weights):
        weights.block_until_ready()
        return time.perf_counter()

    def script():
        weights = first
        with ThreadPoolExecutor(1) as stopwatch:
            for _ in range(2):
                for batch, _ in dataset.as_numpy_iterator():
                    weights = train_step(weights, batch)
                    steps.append((time.perf_counter(), stopwatch.submit(done_at, weights)))
                weights.block_until_ready()

    ledger = watch(script)
    sent, done = np.array([(moment, future.result()) for moment, future in steps[30:]]).T
    seconds, idle_s = done[-1] - done[0], np.maximum(sent[1:] - done[:-1], 0).sum()
    busy_s, timed_s = seconds - idle_s, 29 * ledger.training.model_step_s
    assert busy_s / 3 < timed_s < 3 * busy_s  # The machine's pace may change between the epochs.
    last = ledger.periods[-1].training
    assert last.wait_s == pytest.approx(idle_s, abs=0.1 * seconds + abs(timed_s - busy_s))
    assert last.host_wait_s > last.lost_s + 0.1 * min(busy_s, last.host_wait_s)
