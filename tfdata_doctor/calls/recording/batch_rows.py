"""Whether a map of batches makes a row depend on the others, as by padding it to the longest."""

import contextlib
from typing import Any

import tensorflow as tf

from tfdata_doctor.calls.live import effects, elements, facts, stages
from tfdata_doctor.calls.recording import samples

_ROWS = 4
_MOST_NUMBERS = 2**22  # in a batch. Trying a larger one would delay the job's start.


def are_joined(stage: Any) -> bool:
    (wrapper,), (source,) = stage._functions(), stages.inputs(stage)
    if all(stages.kind(one) != "batch" for one in stages.walk(source)):
        return False
    given, made = (tf.nest.flatten(one.element_spec) for one in (source, stage))
    if not _has_even_rows(given):
        return False
    if not _has_even_rows(made):
        return True
    whole = [tf.TensorSpec([one.shape[0] or _ROWS, *one.shape[1:]], one.dtype) for one in given]
    is_small = sum(one.shape.num_elements() for one in whole) <= _MOST_NUMBERS
    if is_small and effects.of(stage) <= samples.HARMLESS and not samples.has_loop(wrapper):
        with contextlib.suppress(tf.errors.OpError):  # Made-up numbers may not suit it.
            results = [samples.call(wrapper, one) for one in _with_one_first_row(samples.made_up(whole))]
            firsts = [elements.arrays([part[:1] for part in result]) for result in results]
            keeps_rows = all(len(part) == whole[0].shape[0] for result in results for part in result)
            return not (keeps_rows and all(elements.same_arrays(firsts[0], other) for other in firsts[1:]))
    return False


def _has_even_rows(parts: list[Any]) -> bool:
    is_dense = all(isinstance(one, tf.TensorSpec) and one.shape.rank for one in parts)
    return is_dense and facts.has_fixed_shape([one._unbatch() for one in parts])


def _with_one_first_row(batches: list[samples.Element]) -> list[samples.Element]:
    pairs = (zip(batches[0], batch, strict=True) for batch in batches)
    return [[tf.concat([first[:1], own[1:]], 0) for first, own in parts] for parts in pairs]
