"""A few elements such as a stage gives, without advancing or filling anything of the user's.

It never iterates over the user's pipeline. It goes round every stage that only orders, picks or stores
elements, reads the source afresh, and calls the traced functions that have no effects.
"""

import os
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.util import structure

from tfdata_doctor.calls.live import effects, stages, traced
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.context import SAMPLE_LABEL

Element = list[Any]  # its components, flattened
SIZE = 5
HARMLESS = {Effect.READS_VARIABLE, Effect.READS_TABLE, Effect.PREFETCHES}

_KEEP_ELEMENTS = (
    "assert_cardinality", "cache", "concatenate", "filter", "ignore_errors", "prefetch", "repeat", "shard",
    "shuffle", "take", "take_while", "unique", "view", "with_options",
)  # fmt: skip
_IN_MEMORY = ("_RangeDataset", "_TensorDataset", "_TensorSliceDataset")


def real(stage: Any) -> list[Element]:
    """Empty where they cannot be had harmlessly."""
    kind, inputs = stages.kind(stage), stages.inputs(stage)
    if kind in _KEEP_ELEMENTS:
        return real(inputs[0])
    if kind == "skip":  # What it skips may be a header, on which a function would fail.
        rows = real(inputs[0])
        return rows[min(int(stage._count), len(rows) // 2) :]
    if kind == "sample_from_datasets":
        return real(inputs[1])
    if kind == "zip":
        return [[part for branch in row for part in branch] for row in zip(*map(real, inputs), strict=False)]
    if kind == "source" and type(stage).__name__ in _IN_MEMORY:
        return _read(stage)
    if kind not in ("map", "flat_map", "interleave") or not effects.of(stage) <= HARMLESS:
        return []
    (wrapper,) = stage._functions()
    given = [] if has_loop(wrapper) else to_give(inputs[0])
    if kind == "map":
        return [call(wrapper, element) for element in given]
    found: list[Element] = []
    for element in given:
        if len(found) < SIZE:
            found += _read(structure.from_tensor_list(wrapper.output_structure, call(wrapper, element)))
    return found[:SIZE]


def to_give(stage: Any) -> list[Element]:
    """For a function that may read the files that they name."""
    found = real(stage)
    return [] if any(_names_a_stream(part) for element in found for part in element) else found


def made_up(spec: Any) -> list[Element]:
    """Small numbers in the right shapes. Empty if a component is text, which could be anything."""
    parts, numbers = tf.nest.flatten(spec), np.random.default_rng(0)
    if not all(part.dtype.is_floating or part.dtype.is_integer or part.dtype.is_bool for part in parts):
        return []
    return [
        [tf.cast(tf.constant(2 * numbers.random(part.shape.as_list())), part.dtype) for part in parts]
        for _ in range(SIZE)
    ]


def has_loop(*wrappers: Any) -> bool:
    """A sample has not passed the user's filters, so a loop might never end on it."""
    return any("While" in op for op in traced.op_types(*wrappers))


def call(wrapper: Any, element: Element) -> Element:
    return list(tf.nest.flatten(wrapper.function(*element)))


def _names_a_stream(part: Any) -> bool:
    """What is read from a pipe or a terminal is gone."""
    if part.dtype != tf.string or part.shape.rank != 0:
        return False
    path = part.numpy()
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _read(dataset: Any) -> list[Element]:
    """With raw ops, since the collector would take a Python iterator for a loop of the user's."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    dataset = dataset.take(SIZE, name=SAMPLE_LABEL).with_options(options)
    iterator = tf.raw_ops.AnonymousIteratorV3(**dataset._flat_structure)
    tf.raw_ops.MakeIterator(dataset=dataset._variant_tensor, iterator=iterator)
    found = []
    for _ in range(SIZE):
        element = tf.raw_ops.IteratorGetNextAsOptional(iterator=iterator, **dataset._flat_structure)
        if tf.raw_ops.OptionalHasValue(optional=element):
            found.append(list(tf.raw_ops.OptionalGetValue(optional=element, **dataset._flat_structure)))
    return found
