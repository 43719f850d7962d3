"""Reduce a sample of a loop's data to a few numbers for each example, and compare two such samples."""

import enum
import functools
import itertools
import re
import time
import zlib
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from tfdata_doctor.errors import Refused

Array = np.ndarray[Any, Any]

_FEWEST_BATCHES = 3
_MOST_ROWS = 2_000_000
_ROUNDING = 1e-5  # Batched kernels may round differently from scalar ones.
_HASHES = 2**48  # A float64 holds these exactly.


class Established(enum.IntEnum):
    """What a check showed, weakest first."""

    SHAPES = 0
    ELEMENTS = 1
    ORDER = 2


class Sample(NamedTuple):
    """Each example is a complex number: a hash of its exact parts, and a projection of its floats."""

    rows: Array
    scale: float  # the usual size of a projection
    shapes: tuple[str, ...]  # of each batch, with its types
    complete: bool  # It reached the end of the data.
    length: int | None  # in batches, if the dataset states it; -1 is endless
    second_pass: Array  # its first rows, if the first pass was complete
    random: bool = False  # whether its values depend on random draws

    def matches(self, a: Array, b: Array) -> Array:
        return np.asarray((a.real == b.real) & (abs(a.imag - b.imag) <= _ROUNDING * self.scale))

    def holds(self, rows: Array) -> Array:
        known = np.sort(self.rows)
        after = np.searchsorted(known, rows).clip(0, len(known) - 1)
        return np.asarray(self.matches(known[after], rows) | self.matches(known[(after - 1).clip(0)], rows))

    def starts_like(self, rows: Array) -> bool:
        count = min(len(rows), len(self.rows))
        return bool(self.matches(self.rows[:count], rows[:count]).all())


def take(
    data: Iterable[Any], flatten: Callable[[Any], list[Array]], length: int | None, seconds: float
) -> Sample:
    deadline, count, complete = time.perf_counter() + seconds, 0, True
    rows, scales, shapes = [np.empty(0, complex)], [0.0], []
    for batch in data:
        parts = flatten(batch)
        found, scale = _rows(parts)
        rows.append(found)
        scales.append(scale)
        shapes.append(", ".join(f"{_type(part)}{list(part.shape)}" for part in parts))
        count += len(found)
        if len(shapes) >= _FEWEST_BATCHES and (count > _MOST_ROWS or time.perf_counter() > deadline):
            complete = False
            break
    again = [
        _rows(flatten(batch))[0] for batch in itertools.islice(data if complete else (), _FEWEST_BATCHES)
    ]
    second_pass = np.concatenate([rows[0], *again])
    return Sample(
        np.concatenate(rows), float(np.median(scales)), tuple(shapes), complete, length, second_pass
    )


def _type(part: Array) -> str:
    return "string" if part.dtype.kind in "OSU" else str(part.dtype)


def _rows(parts: list[Array]) -> tuple[Array, float]:
    sizes = {len(part) if part.ndim else 0 for part in parts}
    count = max(sizes.pop(), 1) if len(sizes) == 1 else 1  # Parts that do not line up make one row.
    hashes, floats, squares = np.zeros(count, np.uint64), np.zeros(count), 0.0
    for number, part in enumerate(parts):
        flat = part.reshape(count, part.size // count)
        if flat.dtype.kind in "OSU":
            flat = np.vectorize(lambda text: zlib.crc32(repr(text).encode()), otypes=[np.uint64])(flat)
        weights = _weights(number, 1 << flat.shape[1].bit_length())[: flat.shape[1]]
        if flat.dtype.kind in "biu":
            hashes += flat.astype(np.uint64) @ (weights.view(np.uint64) | np.uint64(1))
        else:
            values = np.nan_to_num(flat.real.astype(float), nan=0.5, posinf=0.25, neginf=-0.25)
            floats += values @ weights
            squares += float(np.square(values).sum())
    return (hashes % np.uint64(_HASHES)).astype(float) + 1j * floats, (squares / count) ** 0.5


@functools.cache
def _weights(number: int, count: int) -> Array:
    return np.random.RandomState(number).standard_normal(count)


def compare(
    before: Sample, after: Sample, needs: Collection[str], is_repeatable: Callable[[], bool]
) -> Established:
    """Raises Refused if the data differs. `is_repeatable` says whether two runs of `before` agree."""
    _check_outline(before, after)
    if "cache" in needs and len(before.second_pass) and len(after.second_pass):
        _check_not_frozen(before, after)
    may_reorder = "reorder" in needs or "cache" in needs  # A cache may move a shuffle.
    if before.starts_like(after.rows):
        return Established.ORDER
    if before.complete and after.complete:
        missing = int((~before.matches(np.sort(before.rows), np.sort(after.rows))).sum())
    else:
        missing = min(
            int((~one.holds(other.rows)).sum()) for one, other in ((before, after), (after, before))
        )
    if before.random and (missing or not before.complete or not may_reorder):
        return Established.SHAPES
    if not may_reorder and is_repeatable():
        raise Refused(f"the data has other {'values' if missing else 'elements in each batch'} with it")
    if not missing:
        return Established.ELEMENTS
    if _has_seen_all(before) and len(set(before.shapes[:-1])) <= 1 and is_repeatable():
        # A short last batch that is dropped may now be of other elements. Padding differs with the order.
        batch, new = len(before.rows) / len(before.shapes), (~before.holds(after.rows)).sum()
        is_last_batch = 0 < new < min(batch, len(after.rows) / 2)
        if not is_last_batch or before.starts_like(after.rows[: _FEWEST_BATCHES * round(batch)]):
            raise Refused("the data has other elements with it")
    return Established.SHAPES


def _has_seen_all(sample: Sample) -> bool:
    if sample.complete:
        return bool(sample.holds(sample.second_pass).all())  # Otherwise each epoch draws its own share.
    half = len(sample.rows) // 2
    return bool(sample._replace(rows=sample.rows[:half]).holds(sample.rows[half:]).all())


def _check_outline(before: Sample, after: Sample) -> None:
    lengths = [len(sample.shapes) if sample.complete else sample.length for sample in (before, after)]
    ends_early = any(
        a.complete and len(a.shapes) < len(b.shapes) for a, b in ((before, after), (after, before))
    )
    if ends_early or (None not in lengths and lengths[0] != lengths[1]):
        raise Refused("the number of batches changes with it")
    if before.complete and after.complete and len(before.rows) != len(after.rows):
        raise Refused("the number of examples changes with it")
    if not before.shapes:
        raise Refused("the data could not be checked, since it had no elements")
    usual, now = (max(set(sample.shapes), key=sample.shapes.count) for sample in (before, after))
    is_fixed = len(set(before.shapes)) <= 2 < len(before.shapes)  # A last batch may be short.
    if usual != now and (is_fixed or re.sub(r"\d+(?=[],])", "", usual) != re.sub(r"\d+(?=[],])", "", now)):
        raise Refused(f"a batch changes from {usual} to {now}")


def _check_not_frozen(before: Sample, after: Sample) -> None:
    if after.starts_like(after.second_pass) and not before.starts_like(before.second_pass):
        raise Refused("every epoch would be the same with it")
    if before.random and after.holds(after.second_pass).all() and not before.holds(before.second_pass).any():
        raise Refused("the random draws of the first epoch would be used in every epoch")
