"""Trying a function on a batch gives the right answer, and leaves the job as it was."""

import gc
import os
import weakref

import pytest

from tfdata_doctor.calls.recording import calls, naming, row_timer

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

DATA = """
import numpy as np
vectors = tf.data.Dataset.from_tensor_slices(np.arange(24, dtype="float32").reshape(8, 3)).shuffle(8)
alike = tf.data.Dataset.from_tensors([1.0, 2.0]).repeat()
images = tf.data.Dataset.from_tensors(tf.ones([8, 8, 3])).repeat()
class Scaler:
    factor = 2
    def scale(self, x): return x * self.factor
    def __call__(self, x): return self.scale(x)
"""
CASES = {
    "ds.map(double)": "same",
    "ds.map(Scaler().scale)": "same",
    "ds.map(Scaler())": "same",
    "ds.map(tf.as_string).map(lambda text: tf.strings.length(text))": "same",
    "ds.filter(lambda x: x % 2 == 0)": "same",
    "vectors.map(lambda v: {'sum': tf.reduce_sum(v, axis=-1)})": "same",
    "vectors.filter(lambda v: tf.reduce_sum(v) > 0)": "differs",
    "vectors.map(lambda v: v[::-1])": "differs",
    "vectors.map(lambda v: v[0])": "differs",
    "alike.map(lambda v: v / tf.reduce_max(v))": "differs",
    "ds.map(lambda x: x if x > 2 else -x)": "differs",
    "ds.map(lambda x: tf.stack([x, x]))": "differs",
    "vectors.map(lambda v: v + tf.random.normal(tf.shape(v)))": "same_shapes",
    "vectors.map(lambda v: v + tf.random.normal([]))": "differs",
    "images.map(lambda x: tf.image.random_brightness(x, 0.1))": "differs",
    "m = tf.keras.Sequential([tf.keras.layers.RandomTranslation(0.1, 0.1), tf.keras.layers.Rescaling(2)])\n"
    "images.map(lambda x: m(x, training=True))": "same_shapes",
    "ds.map(lambda x: tf.numpy_function(double, [x], tf.int64))": None,
    "def doubled(x): return tf.while_loop(lambda n: tf.reduce_min(n) < 9, lambda n: [2 * n], [x])[0]\n"
    "ds.filter(lambda x: x > 0).map(doubled).map(doubled)": None,
    "ds.batch(3).map(double)": None,
    "lines = tf.data.Dataset.from_tensor_slices(['header', *'12345'])\n"
    "lines.skip(1).map(lambda x: tf.strings.to_number(x))": "same",
}


@pytest.mark.parametrize("call", CASES)
def test_the_outcome(sites_of, call):
    assert sites_of(DATA + call)[-1].on_batches == CASES[call]


TIMED = {
    "vectors.map(double)": True,
    "vectors.map(lambda v: v[::-1])": False,
    "vectors.map(lambda v: v + tf.random.normal(tf.shape(v)))": False,
    "ds.filter(lambda x: x % 2 == 0)": False,
    "vectors.repeat().batch(512)": True,
    "tf.data.Dataset.from_tensor_slices({str(n): ['a', 'b'] for n in range(9)}).batch(64)": True,
    "vectors.batch(32)": False,
    "vectors.filter(lambda v: v[0] > 0).batch(512)": False,
    "ds.batch(512)": False,
}


@pytest.mark.parametrize("call", TIMED)
def test_rows_are_timed_only_where_a_fix_could_run_them_in_batches(sites_of, call, monkeypatch):
    monkeypatch.setattr(row_timer, "_LONGEST_CALL_NS", float("inf"))
    monkeypatch.setattr(calls._cell, "timer", row_timer.RowTimer())
    assert bool(sites_of(DATA + call)[-1].row_ns) == TIMED[call]


def test_records_are_read_from_their_files(sites_of, tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for number in range(3):
            row = tf.train.Example()
            row.features.feature["x"].int64_list.value.append(number)
            writer.write(row.SerializeToString())
    sites = sites_of(f"""
        SPEC = {{"x": tf.io.FixedLenFeature([], tf.int64)}}
        def parse(record): return tf.io.parse_single_example(record, SPEC)["x"] + 1
        files = tf.data.Dataset.list_files({str(tmp_path / "*.tfrecord")!r})
        files.interleave(tf.data.TFRecordDataset).cache().map(parse)
    """)
    assert sites[-1].on_batches == "with_parse_example"


JOB = """
import itertools, random, sys, numpy as np
tf.random.set_seed(3); random.seed(3); np.random.seed(3)
traces, count, numbers, seen = [], 0, itertools.count(), tf.Variable(0, dtype=tf.int64)
rng, flip = tf.random.Generator.from_seed(1), tf.keras.layers.RandomFlip(seed=1)
def noted(x):
    global count
    count += 1
    traces.append(1)
    print("traced")
    return x + 1
def counted(x):
    seen.assign_add(1)
    return x
def source():
    traces.append(2)
    yield from range(3)
pipelines = [
    ds.shuffle(8).map(noted).cache().map(double),
    tf.data.Dataset.from_tensor_slices(np.arange(9)).shuffle(9).batch(512),
    ds.map(lambda x: x + next(numbers) + random.randrange(9)).map(counted).map(double),
    ds.map(lambda x: rng.normal([]) + tf.random.normal([])).map(double),
    tf.data.Dataset.from_tensors(tf.reshape(tf.range(4.0), [2, 2, 1])).repeat(6).map(flip).map(double),
    tf.data.Dataset.from_generator(source, output_signature=tf.TensorSpec([], tf.int64)).map(double),
]
data = [[x.tolist() for x in pipeline.as_numpy_iterator()] for pipeline in pipelines for _ in range(2)]
state = data, traces, count, next(numbers), int(seen), random.random(), float(tf.random.uniform([]))
state += (np.random.random(),)
"""


def test_the_job_is_not_disturbed(build, capsys, monkeypatch):
    monkeypatch.setattr(row_timer, "_ALLOWED_NS", float("inf"))
    try:
        expected = build(JOB)["state"], capsys.readouterr().out
        with naming.naming():
            assert (build(JOB)["state"], capsys.readouterr().out) == expected
    finally:
        tf.random.set_seed(None)
    outcomes = {site.call.function: site.call.on_batches for site in naming.named_sites()}
    assert (outcomes["noted"], outcomes["counted"]) == ("same", None)


def test_a_failed_try_leaves_variables_uncached(sites_of):
    """MirroredStrategy fails on a variable that has a caching device."""
    call = "vectors.map(lambda v: tf.map_fn(lambda x: tf.ensure_shape(x, []), v))"
    assert sites_of(DATA + call)[-1].on_batches == "differs"
    assert tf.compat.v1.get_variable_scope().caching_device is None


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_read(sites_of, tmp_path):
    os.mkfifo(tmp_path / "pipe")  # Opening it would block.
    sites = sites_of(
        f"tf.data.TextLineDataset({str(tmp_path / 'pipe')!r}).map(lambda x: tf.strings.length(x))"
    )
    assert sites[-1].on_batches is None


def test_no_dataset_is_kept_alive(build):
    with naming.naming():
        variables = build("numbers = tf.data.Dataset.range(9); doubled = numbers.map(lambda x: 3 * x)")
    kept = [weakref.ref(variables.pop(name)) for name in ("numbers", "doubled")]
    del variables
    gc.collect()
    assert [dataset() for dataset in kept] == [None, None]
