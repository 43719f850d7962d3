"""The pipelines of the tour. The page quotes each function's body, so they are written to be read."""

# ruff: noqa: RET504
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.data import AUTOTUNE, Dataset

OPEN_S = 0.03
READ_S = 0.015


def _read(records: int) -> Iterator[int]:
    time.sleep(OPEN_S)
    for record in range(records):
        time.sleep(READ_S)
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


def increment(value: Any) -> Any:
    return value + 1


def naive() -> Any:
    ds = source()
    return ds


def prefetched() -> Any:
    ds = source()
    ds = ds.prefetch(AUTOTUNE)
    return ds


def sequential_interleave() -> Any:
    ds = Dataset.range(2)
    ds = ds.interleave(lambda _: source(), cycle_length=2)
    return ds


def parallel_interleave() -> Any:
    ds = Dataset.range(2)
    ds = ds.interleave(lambda _: source(), cycle_length=2, num_parallel_calls=2)
    return ds


def sequential_map() -> Any:
    ds = source()
    ds = ds.map(prepare)
    return ds


def parallel_map() -> Any:
    ds = source()
    ds = ds.map(prepare, num_parallel_calls=AUTOTUNE)
    return ds


def cached_map() -> Any:
    ds = source()
    ds = ds.map(prepare, num_parallel_calls=AUTOTUNE)
    ds = ds.cache()
    return ds


def scalar_map() -> Any:
    ds = Dataset.range(10_000)
    ds = ds.map(increment)
    ds = ds.batch(256)
    return ds


def vectorized_map() -> Any:
    ds = Dataset.range(10_000)
    ds = ds.batch(256)
    ds = ds.map(increment)
    return ds


def whole_naive() -> Any:
    ds = Dataset.range(2)
    ds = ds.flat_map(lambda _: source(50))
    ds = ds.map(decode_and_enlarge)
    ds = ds.batch(50, drop_remainder=True)
    ds = ds.unbatch()
    return ds


def whole_optimized() -> Any:
    ds = Dataset.range(2)
    ds = ds.interleave(lambda _: source(50), cycle_length=2, num_parallel_calls=2)
    ds = ds.batch(50, drop_remainder=True)
    ds = ds.map(decode, num_parallel_calls=AUTOTUNE)
    ds = ds.cache()
    ds = ds.map(enlarge, num_parallel_calls=AUTOTUNE)
    ds = ds.prefetch(AUTOTUNE)
    ds = ds.unbatch()
    return ds
