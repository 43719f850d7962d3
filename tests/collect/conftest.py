import time

import pytest


@pytest.fixture
def slow_dataset():
    """Makes a dataset whose map waits for 10 ms on each element."""
    import tensorflow as tf

    def wait(number):
        time.sleep(0.01)
        return number

    def load(number):
        row = tf.cast(tf.numpy_function(wait, [number], tf.int64), tf.float32)
        return tf.reshape(row, [1]), tf.reshape(row, [1])

    return lambda batches: tf.data.Dataset.range(2 * batches).map(load).batch(2)  # planted
