"""Record a large trace: `python -m benchmarks.big_trace LOGDIR MEGABYTES|zip|sample_from_datasets`.

The size is approximate (set for TensorFlow 2.21). TensorFlow needs over 24 GB of memory to write 950 MB at
once, so a larger trace is several captures of one running job, laid end to end in one file.
"""

import math
import sys
import tempfile
from pathlib import Path

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

STEPS_PER_MEGABYTE = 21.2
CAPTURE_MEGABYTES = 95
BRANCHES, WIDE_STEPS = 1000, 30
AUTOTUNE = tf.data.AUTOTUNE


def batches():
    ds = tf.data.Dataset.range(10**6).interleave(
        lambda i: tf.data.Dataset.range(i, i + 500), 4, num_parallel_calls=4
    )
    ds = ds.map(lambda x: tf.reduce_sum(tf.random.uniform([64, 64])) + tf.cast(x, tf.float32), AUTOTUNE)
    return iter(ds.filter(lambda x: x > 0).shuffle(64).batch(32).prefetch(AUTOTUNE))


def wide(fork):
    def increment(x):
        return x + 1

    branches = [tf.data.Dataset.range(10**6).map(increment) for _ in range(BRANCHES)]
    if fork == "zip":
        return iter(tf.data.Dataset.zip(tuple(branches)))
    return iter(tf.data.Dataset.sample_from_datasets(branches, seed=1).batch(BRANCHES))


def capture(elements, steps):
    with tempfile.TemporaryDirectory() as logdir:
        with tf.profiler.experimental.Profile(logdir):
            for _ in range(steps):
                next(elements)
        return xplane_pb2.XSpace.FromString(next(Path(logdir).rglob("*.xplane.pb")).read_bytes())


if __name__ == "__main__":
    folder, what = Path(sys.argv[1]), sys.argv[2]
    if what.isdigit():
        elements, captures = batches(), math.ceil(int(what) / CAPTURE_MEGABYTES)
        steps = int(int(what) / captures * STEPS_PER_MEGABYTE)
    else:
        elements, captures, steps = wide(what), 1, WIDE_STEPS
    elapsed_ns = 0
    next(elements)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "host.xplane.pb").open("wb") as file:
        for _ in range(captures):
            space = capture(elements, steps)
            lines = [line for plane in space.planes for line in plane.lines if line.events]
            for line in lines:
                line.timestamp_ns += elapsed_ns
            elapsed_ns = max(line.timestamp_ns + line.events[-1].offset_ps // 1000 for line in lines) + 10**7
            file.write(space.SerializeToString())
