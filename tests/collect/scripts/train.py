"""A training script with one slow map. Usage: train.py LOOP FUNCTION STEPS"""

import glob
import os
import sys
import time

LOOP, FUNCTION, STEPS = sys.argv[1], sys.argv[2], int(sys.argv[3])
if LOOP == "tf_keras":
    os.environ["TF_USE_LEGACY_KERAS"] = "1"  # Works only if nothing has imported TensorFlow yet.

import tensorflow as tf  # noqa: E402

if LOOP == "distribute":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def sleep(row):
    time.sleep(0.015)
    return row


def spin(row):
    until = time.thread_time() + 0.015
    while time.thread_time() < until:
        sum(range(2000))
    return row


def load(row):
    row = tf.ensure_shape(tf.numpy_function(globals()[FUNCTION], [row], tf.float32), [3])
    return row, row


dataset = (
    tf.data.Dataset.from_tensor_slices(tf.ones([4, 3]))
    .repeat(STEPS)
    .map(tf.math.sqrt)
    .map(load)  # planted
    .batch(4)
    .prefetch(1)
)
total = tf.Variable(0.0)


@tf.function
def train_step(batch):
    total.assign_add(tf.reduce_sum(batch[0]))


def python():
    for batch in dataset:
        train_step(batch)
        time.sleep(0.001)
    while LOOP == "python" and not glob.glob("logs/**/*report.json", recursive=True):
        time.sleep(0.1)  # The diagnosis must come while the script runs.


def numpy():
    for _ in dataset.as_numpy_iterator():
        time.sleep(0.001)


@tf.function
def autograph():
    for batch in dataset:
        train_step(batch)


def next_in_function():
    step = tf.function(lambda iterator: train_step(next(iterator)))
    iterator = iter(dataset)
    for _ in range(STEPS):
        step(iterator)


def distribute():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    step = tf.function(lambda batch: strategy.run(tf.reduce_sum, [batch[0]]))
    for batch in strategy.experimental_distribute_dataset(dataset):
        step(batch)


def keras():
    model = tf.keras.Sequential([tf.keras.layers.Dense(3)])
    print("model from", type(model).__module__.partition(".")[0])
    model.compile("sgd", "mse")
    model.fit(dataset, verbose=0)


def crash():
    python()
    raise ValueError("the loss is NaN")


def interruptible():
    for step, _ in enumerate(dataset):
        time.sleep(0.001)
        if step == 6:
            # TensorFlow can corrupt its memory if Ctrl-C lands while it dispatches an op, so wait here.
            print("training", flush=True)
            time.sleep(100)


try:
    globals()[LOOP.removeprefix("tf_")]()
    print("trained to the end")
finally:
    print("cleaned up")
