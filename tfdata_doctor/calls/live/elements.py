"""Look at a dataset's elements: compare them, and weigh them."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_ROUNDING = 1e-5  # Batched kernels may round differently from scalar ones.
_TENSOR_OVERHEAD_BYTES = 128


def arrays(element: Any) -> list[Array]:
    import tensorflow as tf

    return [np.asarray(part) for part in tf.nest.flatten(element, expand_composites=True) if part is not None]


def size_in_bytes(element: Any) -> int:
    """About what a cache spends on the element."""
    return sum(_TENSOR_OVERHEAD_BYTES + _bytes(array) for array in arrays(element))


def _bytes(array: Array) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == object else 0)


def first_elements(dataset: Iterable[Any], count: int, seconds: float) -> Iterator[Any]:
    """Up to `count` elements, or those that come within `seconds` (two at least)."""
    deadline = time.perf_counter() + seconds
    for index, element in enumerate(itertools.islice(dataset, count)):
        yield element
        if index and time.perf_counter() > deadline:
            return


def same_elements(first: Iterable[Any], second: Iterable[Any], count: int, seconds: float) -> bool:
    expected = [arrays(element) for element in first_elements(first, count, seconds)]
    found = [arrays(element) for element in itertools.islice(second, len(expected))]
    return len(found) == len(expected) and all(map(same_arrays, expected, found))


def same_arrays(first: Sequence[Array], second: Sequence[Array]) -> bool:
    outlines = [[(part.shape, part.dtype) for part in parts] for parts in (first, second)]
    return outlines[0] == outlines[1] and all(equal(a, b).all() for a, b in zip(first, second, strict=True))


def equal(a: Array, b: Array, scale: float | None = None) -> Array:
    """Which values are the same. Floats may differ by rounding, of themselves or of `scale`."""
    if a.dtype.kind not in "fc":
        return np.asarray(a == b)
    if scale is None:  # A sum that nearly cancels keeps the rounding of its larger terms.
        scale = float(np.abs(a[np.isfinite(a)]).max(initial=0)) / 50
    return np.asarray(np.isclose(a, b, rtol=_ROUNDING, atol=_ROUNDING * scale, equal_nan=True))
