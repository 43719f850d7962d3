"""What is said of whole jobs that run here and now. Their stalls are sleeps, far longer than any noise."""

import itertools
import time
from dataclasses import replace

import pytest

from tests.collect.support import stored_ledger
from tfdata_doctor import context, diagnose
from tfdata_doctor.collect.collector import Collector
from tfdata_doctor.collect.window.schedule import Schedule

tf = pytest.importorskip("tensorflow")
gen_dataset_ops = pytest.importorskip("tensorflow.python.ops.gen_dataset_ops")
pytestmark = pytest.mark.tensorflow


def watched(logdir, script, steps):
    collector = Collector(logdir, Schedule(warmup=0, steps=steps), speak=False)
    collector.start()
    try:
        script()
    finally:
        collector.stop()
    return diagnose(logdir)


def slow(dataset, seconds):
    def load(number):
        time.sleep(seconds)
        return number

    return dataset.map(lambda number: tf.numpy_function(load, [number], tf.int64))


def train(dataset, step_s=0.001):
    for _ in dataset:
        time.sleep(step_s)


@pytest.mark.parametrize("in_file", [True, False])
def test_a_complete_cache_is_not_said_to_be_filling(tmp_path, in_file):
    rows = tf.data.Dataset.range(3).map(lambda n: tf.fill([4_000_000], n))
    rows = rows.cache(str(tmp_path / "cache") if in_file else "")
    train(rows)
    found = watched(tmp_path / "logs", lambda: train(itertools.islice(rows.repeat(), 30)), steps=20)
    assert "fill" not in " ".join([found.job.summary, *found.job.notes, *found.pipelines[0].notes])
    assert found.job.verdict != "inconclusive"


def test_only_a_file_cache_that_is_not_complete_counts_as_one_to_fill(tmp_path):
    rows = tf.data.Dataset.range(30).cache(str(tmp_path / "cache"))
    for run in ("first", "second"):
        watched(tmp_path / run, lambda: train(rows), steps=10)
    assert [stored_ledger(tmp_path / run).training.caches for run in ("first", "second")] == [True, False]


def test_predict_in_every_step_is_explained_though_no_window_waits_for_it(tmp_path, monkeypatch):
    model, images = tf.keras.Sequential([tf.keras.layers.GlobalMaxPool2D()]), tf.zeros((16, 128, 128, 3))
    model.predict(images, verbose=0)
    making = gen_dataset_ops.make_iterator
    monkeypatch.setattr(gen_dataset_ops, "make_iterator", lambda *args: (time.sleep(0.1), making(*args))[1])

    def script():
        for _ in tf.data.Dataset.range(30):
            model.predict(images, verbose=0)

    (pipeline,) = watched(tmp_path, script, steps=20).pipelines
    assert ["predict_on_batch" in one.advice for one in pipeline.findings] == [True]


def test_validation_is_not_set_against_the_pace_of_training(tmp_path):
    def script():
        for _ in range(3):
            train(training)
            validate(validation)

    def validate(dataset):
        for _ in dataset:
            time.sleep(0.001)

    training, validation = tf.data.Dataset.range(60), slow(tf.data.Dataset.range(12), 0.04)
    watched(tmp_path, script, steps=80)
    seen = []
    for training_step_s in (None, 0.001):
        for file in tmp_path.rglob(f"*{context.SUFFIX}"):
            facts = replace(context.loads(file.read_bytes()), unprofiled_step_s=training_step_s)
            file.write_text(context.dumps(facts))
        seen += [one for one in diagnose(tmp_path).pipelines if one.role == "validation"]
    assert seen[0].findings
    assert seen[0] == seen[1]


def test_a_skip_that_stalls_once_is_not_credited_with_the_waiting_between_steps(tmp_path):
    rows = slow(tf.data.Dataset.range(130), 0.01).skip(100)
    (pipeline,) = watched(tmp_path, lambda: train(rows), steps=20).pipelines
    assert pipeline.startup_ms > 900
    assert "parallelize-map" in [finding.rule for finding in pipeline.findings]
    planned = pipeline.plan.steps if pipeline.plan else ()
    assert "filter-early" not in [finding.rule for finding in (*pipeline.findings, *planned)]
