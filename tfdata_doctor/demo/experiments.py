"""The experiments of TensorFlow's guide "Better performance with the tf.data API"."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.data import AUTOTUNE, Dataset

from tfdata_doctor.rules.catalog import add_prefetch, cache, parallelize_map, parallelize_reads, vectorize_map


def _read(records: int) -> Iterator[int]:
    time.sleep(0.03)
    for record in range(records):
        time.sleep(0.015)
        yield record


def source(records: int = 8) -> Any:
    """Stands in for a file on slow storage."""
    read = functools.partial(_read, records)
    return Dataset.from_generator(read, output_signature=tf.TensorSpec([], tf.int64))


def _taking(seconds: float, name: str) -> Callable[[Any], Any]:
    def work(value: Any) -> Any:
        time.sleep(seconds)
        return value

    def function(value: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(work, [value], value.dtype), value.shape)

    function.__name__ = name
    return function


prepare = _taking(0.03, "prepare")
decode = _taking(0.001, "decode")
enlarge = _taking(0.0001, "enlarge")
decode_and_enlarge = _taking(0.0011, "decode_and_enlarge")


class Experiment(NamedTuple):
    name: str
    title: str
    story: str
    before: Callable[[], Any]  # The page quotes the bodies of both lambdas.
    after: Callable[[], Any]
    rules: tuple[str, ...]  # the advice that `after` follows
    epochs: int = 2
    step_s: float = 0.01
    profiler_distorts: bool = False  # Its calls are so cheap that it must be timed apart from the trace.
    guide_s: tuple[float, float] | None = None  # the guide's own times, where it runs the same sizes


EXPERIMENTS = (
    Experiment(
        "prefetch",
        "Prefetch",
        "The source takes 30 ms to open and 15 ms for each of its 8 records, and a training step takes 10 ms."
        " Without a prefetch they take turns. With one, the next record is read during the step.",
        lambda: source(),
        lambda: source().prefetch(AUTOTUNE),
        (add_prefetch.RULE.id,),
    ),
    Experiment(
        "interleave",
        "Read in parallel",
        "Two such sources. A plain interleave alternates between them but reads one at a time."
        " A parallel one opens and reads both at once.",
        lambda: Dataset.range(2).interleave(lambda _: source(), cycle_length=2),
        lambda: Dataset.range(2).interleave(lambda _: source(), cycle_length=2, num_parallel_calls=2),
        (parallelize_reads.RULE.id,),
    ),
    Experiment(
        "map",
        "Map in parallel",
        "Each record now needs 30 ms of preparation. Records do not depend on each other, so several can be"
        " prepared at once.",
        lambda: source().map(prepare),
        lambda: source().map(prepare, num_parallel_calls=AUTOTUNE),
        (parallelize_map.RULE.id,),
    ),
    Experiment(
        "cache",
        "Cache",
        "Every epoch opens, reads and prepares the same records again. A cache after the map does that once.",
        lambda: source().map(prepare, num_parallel_calls=AUTOTUNE),
        lambda: source().map(prepare, num_parallel_calls=AUTOTUNE).cache(),
        (cache.RULE.id,),
        epochs=5,
    ),
    Experiment(
        "vectorize",
        "Vectorize",
        "Adding one to an integer costs far less than calling the function that does it. Batching first"
        " turns 10,000 calls into 40.",
        lambda: Dataset.range(10_000).map(lambda x: x + 1).batch(256),
        lambda: Dataset.range(10_000).batch(256).map(lambda x: x + 1),
        (vectorize_map.RULE.id,),
        epochs=1,
        step_s=0.0,
        profiler_distorts=True,
        guide_s=(0.24, 0.05),
    ),
    Experiment(
        "whole",
        "All together",
        "Two sources of 50 records, a map that takes 1 ms to decode and 0.1 ms to enlarge, and batches of 50."
        " The cache goes after the slow half of the map and before the half that needs memory.",
        lambda: (
            Dataset.range(2)
            .flat_map(lambda _: source(50))
            .map(decode_and_enlarge)
            .batch(50, drop_remainder=True)
            .unbatch()
        ),
        lambda: (
            Dataset.range(2)
            .interleave(lambda _: source(50), cycle_length=2, num_parallel_calls=2)
            .batch(50, drop_remainder=True)
            .map(decode, num_parallel_calls=AUTOTUNE)
            .cache()
            .map(enlarge, num_parallel_calls=AUTOTUNE)
            .prefetch(AUTOTUNE)
            .unbatch()
        ),
        (parallelize_reads.RULE.id, parallelize_map.RULE.id, cache.RULE.id, add_prefetch.RULE.id),
        epochs=5,
        guide_s=(13.2, 6.8),
    ),
)
