"""Random pipelines of integers, as lists of step names, so that each can be built twice."""

import functools

import numpy as np
import tensorflow as tf
from hypothesis import strategies as st

from tests.trials.support import Dataset, as_written

_NOISE = np.random.RandomState(0).rand(3000).astype("float32")
STEP = tf.Variable(0, dtype=tf.int64)


def _uneven(x):
    """Slow for some elements, so that calls that are free to finish out of order do."""
    size = tf.cast(1 + 2999 * tf.cast(x % 3 == 0, tf.int64), tf.int32)
    return x * 3 % 101 + tf.cast(
        tf.math.top_k(_NOISE + tf.cast(x, tf.float32), size).values[0] < -1, tf.int64
    )


def _counting(ds):
    calls = tf.Variable(0, dtype=tf.int64)
    return ds.map(lambda x: _uneven(x) + calls.assign_add(1))


def _counting_twice(ds):
    calls = tf.Variable(0, dtype=tf.int64)
    return ds.map(lambda x: x + calls.assign_add(1)).map(_uneven).map(lambda x: x + calls)


def _reading_variable(ds):
    offset = tf.Variable(5, dtype=tf.int64)
    return ds.map(lambda x: x + offset)


def _reusing_a_buffer(ds):
    raw = np.zeros(128, np.uint8)
    start = -raw.ctypes.data % 64  # TensorFlow copies a buffer unless it is aligned.
    buffer = raw[start : start + 64].view(np.int64)

    def fill(x):
        buffer[:] = x
        return buffer

    ds = ds.map(lambda x: tf.numpy_function(fill, [x], tf.int64))
    return ds.map(lambda row: tf.ensure_shape(tf.reduce_max(row + 0 * _uneven(np.int64(3))), []))


def _resuming_generator():
    position = [0]

    def rows():
        while True:
            position[0] += 1
            yield position[0]

    ds = Dataset.from_generator(rows, output_signature=tf.TensorSpec([], tf.int64))
    return ds.map(_uneven).take(11)


def two_epochs(dataset):
    """As a training loop reads them, which assigns to `STEP`."""
    STEP.assign(0)
    return [[(int(x), int(STEP.assign_add(1))) for x in dataset] for _ in range(2)]


def _looking_up(ds):
    keys = tf.range(50, dtype=tf.int64)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys[::-1]), 7)
    return ds.map(lambda x: table.lookup(x))


def _failing(ds):
    def checked(x):
        tf.debugging.assert_none_equal(x % 7, tf.constant(3, tf.int64))
        return x

    return ds.map(checked)


def scaled(x, factor=1):
    return x * factor


def _few(x):
    return Dataset.range(x % 4).map(lambda i: _uneven(i + x))


def _seeded(x):
    return _uneven(x) + tf.random.uniform([], 0, 1000, tf.int64, seed=3)


def _unordered_options(ds):
    options = tf.data.Options()
    options.deterministic = False
    return ds.with_options(options)


def _by_parity(ds):
    return ds.group_by_window(lambda x: x % 2, lambda _, window: window.batch(3), 3).map(tf.reduce_sum)


SOURCES = {
    "range": lambda: Dataset.range(23),
    "slices": lambda: Dataset.from_tensor_slices(np.arange(17) ** 2),
    "generator": lambda: Dataset.from_generator(
        lambda: range(13), output_signature=tf.TensorSpec([], tf.int64)
    ),
    "resuming generator": _resuming_generator,
}

STEPS = {
    "reused buffer": _reusing_a_buffer,
    "training step": lambda ds: ds.map(lambda x: _uneven(x) + STEP),
    "partial": lambda ds: ds.map(functools.partial(scaled, factor=10)),
    "map": lambda ds: ds.map(_uneven),
    "batch": lambda ds: ds.batch(3).map(lambda b: tf.reduce_sum(tf.cumsum(b))),
    "interleave": lambda ds: ds.interleave(_few, 3, 2),
    "automatic interleave": lambda ds: ds.interleave(_few),
    "endless interleave": lambda ds: ds.repeat().interleave(lambda x: Dataset.range(x, x + 2), 2).take(15),
    "batch, dropping": lambda ds: ds.batch(2, drop_remainder=True).unbatch(),
    "dict": lambda ds: (
        ds.map(lambda x: {"a": x, "b": (x, x + 1)}).batch(2).unbatch().map(lambda d: d["b"][1])
    ),
    "ragged": lambda ds: ds.map(lambda x: tf.range(x % 3)).ragged_batch(2).map(tf.reduce_sum),
    "padded": lambda ds: ds.map(lambda x: tf.range(x % 3)).padded_batch(2).map(tf.reduce_sum),
    "variable": _reading_variable,
    "table": _looking_up,
    "flat_map": lambda ds: ds.flat_map(_few),
    "filter": lambda ds: ds.filter(lambda x: x % 5 != 0),
    "repeat": lambda ds: ds.repeat(2),
    "skip": lambda ds: ds.skip(2),
    "shard": lambda ds: ds.shard(2, 1),
    "cache": lambda ds: ds.cache(),
    "scan": lambda ds: ds.scan(np.int64(0), lambda total, x: (total + x, (total + x) % 97)),
    "window": lambda ds: ds.window(3, 2).interleave(lambda window: window, 2),
    "group": _by_parity,
    "unique": lambda ds: ds.unique(),
    "concatenate": lambda ds: ds.concatenate(Dataset.range(4).map(_uneven)),
    "fixed shuffle": lambda ds: ds.shuffle(5, seed=2, reshuffle_each_iteration=False),
    "parallel map": lambda ds: ds.map(_uneven, 2, deterministic=True),
    "parallel interleave": lambda ds: ds.interleave(_few, num_parallel_calls=-1, deterministic=True),
    "prefetch": lambda ds: ds.prefetch(2),
    "shuffle": lambda ds: ds.shuffle(6, seed=1),
    "seeded": lambda ds: ds.map(_seeded),
    "counting": _counting,
    "counting twice": _counting_twice,
    "failing": _failing,
    "take": lambda ds: ds.take(7),
    "take_while": lambda ds: ds.take_while(lambda x: x % 11 != 10),
    "zip": lambda ds: Dataset.zip(ds, Dataset.range(9)).map(lambda x, i: x + i),
    "zip with itself": lambda ds: Dataset.zip(ds, ds.map(_uneven)).map(lambda x, y: x + 2 * y),
    "sample": lambda ds: Dataset.sample_from_datasets([ds, Dataset.range(6)], seed=4),
    "unordered options": _unordered_options,
}

# With these, a pipeline has one right output only if nothing in it runs ahead.
_DELICATE = {"shuffle", "seeded", "counting", "counting twice", "failing", "unordered options"}
_DELICATE |= {"reused buffer", "resuming generator", "training step"}
_RUNS_AHEAD = {"parallel map", "parallel interleave", "prefetch"}

recipes = st.tuples(
    st.sampled_from(list(SOURCES)),
    st.lists(st.sampled_from([*STEPS, *["map", "batch", "interleave"] * 3]), min_size=2, max_size=6),
    st.booleans(),
)


def build(recipe):
    source, steps, optimized = recipe
    delicate = not _DELICATE.isdisjoint([source, *steps])
    ds = SOURCES[source]()
    for step in steps:
        if not (delicate and step in _RUNS_AHEAD):
            ds = STEPS[step](ds)
    if "failing" in steps:
        ds = ds.ignore_errors()
    return ds if optimized and not delicate else as_written(ds)
