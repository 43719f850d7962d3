"""A job with a profiler server. Usage: serve.py PORT"""

import sys
import time

import tensorflow as tf


def wait(number):
    time.sleep(0.01)
    return number


tf.profiler.experimental.server.start(int(sys.argv[1]))
dataset = tf.data.Dataset.range(30_000).map(lambda number: tf.numpy_function(wait, [number], tf.int64))
for step, _ in enumerate(dataset):
    if step == 1:
        print("serving", flush=True)
