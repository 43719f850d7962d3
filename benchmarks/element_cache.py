"""What a look-up of `cached_by_element` costs: `python -m benchmarks.element_cache`. The model adds it."""

import statistics
import tempfile
import time
from pathlib import Path
from runpy import run_path

import tensorflow as tf

from tfdata_doctor.rules.element_cache import HELPER

ELEMENTS = 256


def cpu_ns(dataset):
    """For each element, once any cache is full."""
    passes = []
    for _ in range(8):
        start = time.process_time()
        for _ in dataset.skip(ELEMENTS - 1):  # A batch would copy them, at a cost that hides this one.
            pass
        passes.append((time.process_time() - start) / ELEMENTS * 1e9)
    return statistics.median(passes[1:])


def added_ns(cached_by_element, size):
    """Over a plain cache."""

    def load(name, label):
        return tf.fill([size], tf.cast(label, tf.uint8)), label

    rows = tf.data.Dataset.from_tensor_slices(([f"{n}.jpg" for n in range(ELEMENTS)], [*range(ELEMENTS)]))
    return cpu_ns(rows.map(cached_by_element(load, 4), tf.data.AUTOTUNE)) - cpu_ns(rows.map(load).cache())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:  # AutoGraph reads its source.
        code = HELPER.text.replace("$name", HELPER.name).replace("$tf", "tf")
        (path := Path(folder, "helper.py")).write_text(f"import tensorflow as tf\n{code}")
        helper = run_path(str(path))[HELPER.name]
        small, large = added_ns(helper, 100), added_ns(helper, 600_000)
    print(f"look-up: {small:.0f} ns; each byte: {(large - small) / 600_000:.2f} ns")
