"""Does the ceiling hold when the model trains on the input's cores? `python -m benchmarks.ceiling FOLDER`

Each Keras model is profiled on JPEG files, then timed on them and on one batch that is held in memory.
"""

import sys
import time
from pathlib import Path

import keras
import tensorflow as tf

import tfdata_doctor

STEPS = 40
FILTERS = (4, 24, 64)
TOLERANCE = 0.9  # Two timings of one job differ by this much.


def decoded(calls):
    photo = tf.cast(tf.image.resize(tf.random.uniform((80, 80, 3), 0, 255, seed=1), (640, 640)), tf.uint8)

    def load(jpeg):
        image = tf.image.resize(tf.io.decode_jpeg(jpeg), (64, 64))
        return tf.image.random_flip_left_right(image), 0.0

    files = tf.data.Dataset.from_tensors(tf.io.encode_jpeg(photo)).repeat()
    return files.map(load, num_parallel_calls=calls).batch(16).prefetch(2)


def seconds_per_step(model, elements):
    start = time.perf_counter()
    for _ in range(STEPS):
        model.train_on_batch(*next(elements))
    return (time.perf_counter() - start) / STEPS


def trial(filters, calls, logdir):
    layers = [keras.layers.Conv2D(filters, 3, strides=2, activation="relu") for _ in range(2)]
    model = keras.Sequential([*layers, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    free = iter(decoded(calls).take(1).cache().repeat())
    model.train_on_batch(*next(free))
    free_s, elements = seconds_per_step(model, free), iter(decoded(calls))
    next(elements)
    gain = seconds_per_step(model, elements) / free_s
    with tf.profiler.experimental.Profile(str(logdir)):
        seconds_per_step(model, elements)
    ceiling = tfdata_doctor.diagnose(logdir).pipelines[0].ceiling_speedup
    print(f"| {filters} | {calls} | {free_s * 1e3:.1f} ms | {gain:.2f}× | {ceiling:.2f}× |", flush=True)
    return ceiling >= TOLERANCE * gain


if __name__ == "__main__":
    print(
        "| Filters | Parallel calls | Step with free input | Measured gain | Ceiling |\n|--:|--:|--:|--:|--:|"
    )
    held = [trial(f, calls, Path(sys.argv[1], f"{f}-{calls}")) for f in FILTERS for calls in (1, 2)]
    sys.exit(not all(held))
