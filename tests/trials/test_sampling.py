"""The check of the data on real datasets. With no time at all, it reads three batches and ends no pass."""

import os
import random
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from tfdata_doctor.errors import Refused
from tfdata_doctor.trials.script import buffers, fingerprint
from tfdata_doctor.trials.script.fingerprint import Likeness
from tfdata_doctor.trials.script.lengths import likely_length
from tfdata_doctor.trials.script.sampling import input_of, sample_of

pytestmark = pytest.mark.tensorflow

NUMBERS = tf.data.Dataset.range(10**6)


def check(before, after, *needs, seconds=0, steps=None):
    old, new = ([sample_of(data, None, seconds, steps)] for data in (before, after))
    return fingerprint.compare(old, new, needs, list).likeness


def through_python(function, source=NUMBERS):
    return source.map(lambda x: tf.ensure_shape(tf.numpy_function(function, [x], tf.float64), []))


@pytest.mark.parametrize(
    "make",
    [
        lambda: through_python(lambda x: x + np.random.normal()),
        lambda: through_python(lambda x, own=random.Random(0): x + own.random()),  # noqa: B008
        lambda: through_python(lambda x: np.float64(int.from_bytes(os.urandom(4), "big"))),
        lambda: NUMBERS.map(lambda x: tf.random.uniform([], seed=1)),
        lambda: tf.data.Dataset.from_generator(
            lambda: iter(random.SystemRandom().random, None), output_signature=tf.TensorSpec([])
        ),
    ],
)
def test_a_cache_after_any_randomness_is_refused(make):
    with pytest.raises(Refused, match="every epoch would be the same"):
        check(make().batch(4), make().cache().batch(4), "cache")


def test_a_cache_after_steady_python_passes_though_a_shuffle_comes_first():
    def make():
        return through_python(np.sqrt, NUMBERS.shuffle(30, seed=1))

    assert check(make().batch(4), make().cache().batch(4), "cache") is Likeness.SAME_ORDER


def test_a_cache_that_the_user_wrote_is_not_held_against_a_patch():
    def make():
        return through_python(lambda x, own=random.Random(0): x + own.random()).cache().batch(4)  # noqa: B008

    assert check(make(), make().prefetch(1)) is Likeness.SAME_ORDER


def test_the_padding_is_the_one_that_the_user_gave():
    labels = NUMBERS.map(lambda x: tf.zeros([x % 7 + 1], tf.int32)).padded_batch(2, [None], -100).prefetch(1)

    def wider(value):
        return labels.map(lambda x: tf.pad(x, [[0, 0], [0, 8 - tf.shape(x)[1]]], constant_values=value))

    assert check(labels, wider(-100), "vectorize") is Likeness.MORE_PADDING
    with pytest.raises(Refused, match="padded with another value"):
        check(labels, wider(0), "vectorize")


@pytest.mark.skipif(not hasattr(tf.keras.utils, "PyDataset"), reason="needs Keras 3")
def test_a_py_dataset_is_read_with_its_workers_and_its_epochs():
    class Batches(tf.keras.utils.PyDataset):
        epochs = 0

        def __len__(self):
            return 6

        def __getitem__(self, index):
            return (np.array([index, self.epochs, threading.current_thread() is threading.main_thread()]),)

        def on_epoch_end(self):
            self.epochs += 1

    alone, threaded = (sample_of(Batches(workers=workers), 6, 60, steps=4) for workers in (1, 2))
    assert [batch.tolist() for (batch,) in alone.head] == [[index, 0, 1] for index in range(4)]
    assert [batch.tolist() for (batch,) in threaded.head] == [[index, 0, 0] for index in range(4)]
    assert not np.array_equal(alone.second_pass, alone.rows[: len(alone.second_pass)])


STRATEGY = tf.distribute.OneDeviceStrategy("/cpu:0")
HANDING_OVER = {
    "plain": lambda data: data,
    "distributed": STRATEGY.experimental_distribute_dataset,
    "from a function": lambda data: STRATEGY.distribute_datasets_from_function(lambda _: data),
}


@pytest.mark.parametrize("way", HANDING_OVER)
def test_endless_data_is_known_to_repeat(way):
    assert input_of(HANDING_OVER[way](NUMBERS.take(8).repeat().batch(2)), None, 0, is_kept=False).repeats


@pytest.mark.parametrize("way", HANDING_OVER)
def test_a_large_cache_is_weighed_and_timed_on_a_part(monkeypatch, way):
    monkeypatch.setattr(buffers, "_FILL_S", 0)
    calls = []

    def load(number):
        calls.append(number)
        return np.full(1000, float(number))

    data = NUMBERS.take(10**4).map(lambda x: tf.numpy_function(load, [x], tf.float64)).cache()
    data = HANDING_OVER[way](data.shuffle(3).batch(100))
    found = input_of(data, None, 0, is_kept=False)
    (fill,) = found.fills
    assert (fill.size, found.steps) == (pytest.approx(8000 * 10**4, rel=0.03), 100)
    made = len(calls)
    assert sum(1 for _ in buffers.with_stand_ins(data)) == 100
    assert 0 < fill.part < made == len(calls)
    # A distributed iterator reads ahead of the sample, as far as the machine's pace lets it.
    assert (made if way == "plain" else fill.part) < 1000


def test_a_slow_shuffle_is_timed_on_a_small_buffer(monkeypatch):
    monkeypatch.setattr(buffers, "_FILL_S", 0)
    slow = through_python(lambda x: time.sleep(0.01) or np.float64(x), NUMBERS.take(4000))
    data = slow.shuffle(3000).batch(2)
    real = input_of(data, None, 0, is_kept=False).real
    assert (real.more_start_s > 15, real.drained, real.share) == (True, 0.75, 3 / 3000)
    assert max(next(iter(buffers.with_stand_ins(data)))) < 10


@pytest.mark.parametrize(
    ("taken", "steps", "is_filled"), [(5, None, False), (None, 5, False), (None, 20, True)]
)
def test_a_cache_is_filled_only_if_the_job_would_fill_it(taken, steps, is_filled):
    data = NUMBERS.take(20).cache()
    assert bool(input_of(data.take(taken) if taken else data, steps, 0, is_kept=False).fills) is is_filled


def test_validation_may_lose_the_batches_that_it_never_reads():
    old, new = (input_of(data, 5, 9, is_kept=False).sample for data in (NUMBERS, NUMBERS.take(5).cache()))
    assert fingerprint.compare([old], [new], ["cache"], list) == (Likeness.SAME_ORDER, 5)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_records_are_counted_by_the_size_of_their_files(tmp_path, compression):
    files = [str(tmp_path / str(number)) for number in range(3)]
    for file in files:
        with tf.io.TFRecordWriter(file, compression) as writer:
            for _ in range(500):
                writer.write(bytes(1000))
    data = tf.data.TFRecordDataset(files, compression).map(tf.strings.length).shuffle(9).batch(10)
    assert likely_length(data) == pytest.approx(150, rel=0.05)


def test_the_few_batches_that_validation_reads_are_sampled_also_behind_a_take():
    endless = tf.data.Dataset.range(8).batch(4).repeat()
    old, new = ([input_of(data, 2, 1, is_kept=False).sample] for data in (endless, endless.take(2).cache()))
    assert fingerprint.compare(old, new, ["cache"], list).likeness is Likeness.SAME_ORDER
