"""Record a large real trace: `python -m benchmarks.big_trace LOGDIR MEGABYTES`.

The size is approximate (set for TensorFlow 2.21). TensorFlow cannot write more than 2 GB.
"""

import sys

import tensorflow as tf

STEPS_PER_MEGABYTE = 21.2
AUTOTUNE = tf.data.AUTOTUNE

if __name__ == "__main__":
    logdir, megabytes = sys.argv[1], float(sys.argv[2])
    ds = tf.data.Dataset.range(10**6).interleave(
        lambda i: tf.data.Dataset.range(i, i + 500), 4, num_parallel_calls=4
    )
    ds = ds.map(lambda x: tf.reduce_sum(tf.random.uniform([64, 64])) + tf.cast(x, tf.float32), AUTOTUNE)
    elements = iter(ds.filter(lambda x: x > 0).shuffle(64).batch(32).prefetch(AUTOTUNE))
    next(elements)
    with tf.profiler.experimental.Profile(logdir):
        for _ in range(int(megabytes * STEPS_PER_MEGABYTE)):
            next(elements)
