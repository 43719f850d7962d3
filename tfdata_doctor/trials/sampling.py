"""Look at a dataset's elements: compare them, and weigh them."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfdata_doctor.calls.live.stages import Dataset

# Batched kernels may round differently from scalar ones.
_ROUNDING = 1e-5
_TENSOR_OVERHEAD_BYTES = 128


def arrays(element: Any) -> list[np.ndarray[Any, Any]]:
    return [np.asarray(part) for part in tf.nest.flatten(element, expand_composites=True) if part is not None]


def size_in_bytes(element: Any) -> int:
    """About what a cache spends on the element."""
    return sum(_TENSOR_OVERHEAD_BYTES + _bytes(array) for array in arrays(element))


def _bytes(array: np.ndarray[Any, Any]) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == object else 0)


def first_elements(dataset: Dataset, count: int, seconds: float) -> Iterator[Any]:
    """Up to `count` elements, or those that come within `seconds` (two at least)."""
    deadline = time.perf_counter() + seconds
    for index, element in enumerate(itertools.islice(dataset, count)):
        yield element
        if index and time.perf_counter() > deadline:
            return


def same_elements(first: Dataset, second: Dataset, count: int, seconds: float) -> bool:
    expected = [arrays(element) for element in first_elements(first, count, seconds)]
    found = [arrays(element) for element in itertools.islice(second, len(expected))]
    return len(found) == len(expected) and all(
        len(a) == len(b) and all(map(_same_array, a, b)) for a, b in zip(expected, found, strict=True)
    )


def _same_array(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.dtype.kind in "fc":
        scale = float(np.abs(a[np.isfinite(a)]).max(initial=0))
        return bool(np.allclose(a, b, rtol=_ROUNDING, atol=_ROUNDING * scale / 100, equal_nan=True))
    return bool(np.array_equal(a, b))
