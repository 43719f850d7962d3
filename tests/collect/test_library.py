"""`profile`, `KerasCallback` and `diagnose_dataset`."""

import importlib.util
import tempfile
import time
from pathlib import Path

import fsspec
import pytest

import tfdata_doctor
from tests.collect.support import points_at, profiles, stored_ledger
from tfdata_doctor import TfdataDoctorError
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.context import Context

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

CONFTEST = Path(__file__).with_name("conftest.py")


def blames_the_planted_line(diagnosis):
    return points_at(diagnosis.pipelines[0].bottleneck.source, CONFTEST, "planted")


def train(dataset):
    return len(list(dataset))


@pytest.fixture
def users_profiler(tmp_path):
    tf.profiler.experimental.start(str(tmp_path / "theirs"))
    yield
    tf.profiler.experimental.stop(save=False)  # Raises if we had stopped it.


def test_profile_finds_the_line_of_a_dataset_built_before_the_block(tmp_path, slow_dataset):
    dataset = slow_dataset(12)
    with tfdata_doctor.profile(tmp_path) as capture:
        with pytest.raises(TfdataDoctorError, match="after the with block"):
            _ = capture.diagnosis
        train(dataset)
    assert blames_the_planted_line(capture.diagnosis)
    assert blames_the_planted_line(tfdata_doctor.diagnose(tmp_path))
    assert list(tmp_path.rglob("*.html"))


def test_cache_advice_shuffles_again_after_files_that_list_files_shuffled(tmp_path):
    def load(path):
        time.sleep(0.005)
        return path

    for number in range(30):
        (tmp_path / f"{number}.txt").touch()
    with tfdata_doctor.profile(tmp_path / "logs") as capture:
        paths = tf.data.Dataset.list_files(str(tmp_path / "*.txt"))
        train(paths.map(lambda path: tf.numpy_function(load, [path], tf.string)))
    (finding,) = (finding for finding in capture.diagnosis.pipelines[0].findings if finding.rule == "cache")
    added = [line for line in finding.patch.splitlines()[2:] if line.startswith("+")]
    assert len(added) == 1
    assert ".cache().apply(lambda rows: rows.shuffle(len(rows)" in added[0]


def test_names_reach_the_trace_and_rewrites_are_unchanged(tmp_path):
    def build():
        numbers = tf.data.Dataset.range(40).shuffle(4).repeat(2).take(-1)
        return numbers.map(tf.square).filter(lambda x: x > 0).map(tf.negative, name="mine").batch(2).skip(1)

    with tf.profiler.experimental.Profile(str(tmp_path / "plain")):
        train(build())
    with tfdata_doctor.profile(tmp_path / "named") as capture:
        train(build())
    plain, named = tfdata_doctor.diagnose(tmp_path / "plain").pipelines[0], capture.diagnosis.pipelines[0]
    assert [stage.long_name for stage in named.stages] == [stage.long_name for stage in plain.stages]
    stages = {stage.kind: stage for stage in named.stages}
    assert {"Prefetch", "ParallelMapV2", "MapAndBatch", "ShuffleAndRepeat"} <= set(stages)
    assert stages["MapAndBatch"].name.startswith("fused(mine,batch_L")
    assert all(stages[kind].source for kind in ("MapAndBatch", "ShuffleAndRepeat", "Filter", "Range"))


def test_profile_saves_a_block_that_raises(tmp_path, slow_dataset):
    def fail():
        train(slow_dataset(12))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), tfdata_doctor.profile(tmp_path) as capture:
        fail()
    assert blames_the_planted_line(capture.diagnosis)


def test_profile_beside_a_running_profiler_warns_and_trains(tmp_path, slow_dataset, users_profiler, capsys):
    with tfdata_doctor.profile(tmp_path) as capture:
        assert train(slow_dataset(2)) == 2
    assert "A profiler is already running" in capsys.readouterr().err
    with pytest.raises(TfdataDoctorError, match="already running"):
        _ = capture.diagnosis


def test_profile_gives_way_to_a_profiler_that_starts_inside_it(tmp_path, slow_dataset, capsys):
    with tfdata_doctor.profile(tmp_path / "ours") as capture:
        train(slow_dataset(12))
        with tf.profiler.experimental.Profile(str(tmp_path / "theirs")):
            train(slow_dataset(1))
    assert "covers only the first" in capsys.readouterr().err
    assert blames_the_planted_line(capture.diagnosis)
    assert len(profiles(tmp_path / "theirs")) == 1


def test_profile_ends_a_block_that_runs_too_long(tmp_path, slow_dataset, monkeypatch, capsys):
    for name, value in (("_LONGEST_S", 0.0), ("_GROWTH_GRACE_S", 0.0)):
        monkeypatch.setattr(f"tfdata_doctor.collect.profile_block.{name}", value)
    with tfdata_doctor.profile(tmp_path):
        assert any(profiles(tmp_path) for _ in slow_dataset(2000))
    assert "Put fewer steps in the block" in capsys.readouterr().err


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_logdir_that_fails_does_not_end_training(tmp_path, slow_dataset, capsys, when):
    (tmp_path / ("logs" if when == "before" else "plugins")).touch()
    with tfdata_doctor.profile(tmp_path / "logs" if when == "before" else tmp_path):
        assert train(slow_dataset(2)) == 2
    assert "tfdata-doctor: warning" in capsys.readouterr().err
    tf.profiler.experimental.start(str(tmp_path))  # Raises if we still held the profiler.
    tf.profiler.experimental.stop(save=False)


def test_a_url_is_a_logdir(tmp_path, slow_dataset):
    with tfdata_doctor.profile(f"memory://{tmp_path.name}/logs") as capture:
        train(slow_dataset(12))
    assert blames_the_planted_line(capture.diagnosis)


def test_jobs_that_start_in_one_second_are_all_kept(tmp_path):
    for _ in range(3):
        logdir = Logdir(tmp_path)
        logdir.add(logdir.job, b"profile", Context())
        logdir.close()
    assert len(profiles(tmp_path)) == 3


def model_from(keras):
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


@pytest.mark.filterwarnings("ignore:`shuffle=True`")
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_the_callback_diagnoses_a_fit(tmp_path, slow_dataset, capsys, package):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    callback = tfdata_doctor.KerasCallback(tmp_path)
    model_from(importlib.import_module(package)).fit(slow_dataset(30), callbacks=[callback], verbose=0)
    assert "parallelize-map" in capsys.readouterr().out
    assert blames_the_planted_line(callback.diagnosis)
    assert len(profiles(tmp_path)) == 1


@pytest.mark.filterwarnings("ignore:`shuffle=True`")
def test_the_callback_beside_a_running_profiler_warns_and_trains(
    tmp_path, slow_dataset, users_profiler, capsys
):
    callback = tfdata_doctor.KerasCallback(tmp_path)
    history = model_from(tf.keras).fit(slow_dataset(3), callbacks=[callback], verbose=0)
    assert len(history.history["loss"]) == 1
    assert "another profiler was running" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:`shuffle=True`")
def test_the_callback_of_an_interrupted_fit_does_not_watch_the_next(tmp_path, slow_dataset):
    def interrupt(*_, **__):
        if list(tmp_path.glob("first/**/*ledger.json")):
            raise KeyboardInterrupt

    model, first = model_from(tf.keras), tfdata_doctor.KerasCallback(tmp_path / "first")
    interrupter = tf.keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(slow_dataset(12), epochs=1000, callbacks=[first, interrupter], verbose=0)
    model.fit(slow_dataset(3), callbacks=[tfdata_doctor.KerasCallback(tmp_path / "second")], verbose=0)
    periods = stored_ledger(tmp_path / "first").periods
    assert sum(period.training.steps for period in periods) == 12 * sum(period.epochs for period in periods)
    assert stored_ledger(tmp_path / "first").finished


def test_diagnose_dataset_leaves_nothing_behind(slow_dataset, tmp_path, monkeypatch, capsys):
    def what_is_there():
        in_memory = fsspec.filesystem("memory")
        return set(in_memory.store), set(in_memory.pseudo_dirs), set(tf.io.gfile.glob("ram://*"))

    dataset = slow_dataset(10**6)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    before = what_is_there()
    diagnosis = tfdata_doctor.diagnose_dataset(dataset, steps=15)
    assert blames_the_planted_line(diagnosis)
    assert diagnosis.pipelines[0].calls == 15
    assert what_is_there() == before
    assert not list(tmp_path.iterdir())
    assert capsys.readouterr().out == ""


def test_step_time_stands_in_for_the_model(slow_dataset):
    dataset = slow_dataset(10**6).prefetch(4)
    verdicts = [
        tfdata_doctor.diagnose_dataset(dataset, steps=10, step_time=seconds).pipelines[0].verdict
        for seconds in (0, 0.1)
    ]
    assert verdicts == ["input_bound", "not_input_bound"]


def test_a_dataset_shorter_than_the_warm_up_is_diagnosed(slow_dataset):
    assert blames_the_planted_line(tfdata_doctor.diagnose_dataset(slow_dataset(6)))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: [1, 2], {}, "got list"),
        (lambda: tf.data.Dataset.range(0), {}, "is empty"),
        (
            lambda: tf.data.TFRecordDataset(["missing.tfrecord"]),
            {},
            "failed after 0 elements.*missing.tfrecord",
        ),
        (lambda: tf.data.Dataset.range(3), {"steps": 0}, "whole number above 0"),
        (lambda: tf.data.Dataset.range(3), {"step_time": -1}, "in seconds"),
    ],
)
def test_diagnose_dataset_refuses_bad_input(make, options, message):
    with pytest.raises(TfdataDoctorError, match=message):
        tfdata_doctor.diagnose_dataset(make(), **options)


def test_diagnose_dataset_beside_a_running_profiler_says_so(users_profiler):
    with pytest.raises(TfdataDoctorError, match="already running"):
        tfdata_doctor.diagnose_dataset(tf.data.Dataset.range(3))
