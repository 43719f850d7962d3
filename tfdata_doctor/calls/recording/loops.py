"""Try whether a map gives the same when its `tf.map_fn` hands the function all the rows at once."""

import time
from typing import Any

import tensorflow as tf

from tfdata_doctor.calls.live import effects, elements, stages, traced
from tfdata_doctor.calls.recording import on_batches, samples
from tfdata_doctor.failures import only_warn


def loopless_ns(stage: Any) -> int | None:
    """The time of one call without the loop. None unless its results were the same."""
    (looping,), (source,) = stage._functions(), stages.inputs(stage)
    if "TensorListFromTensor" not in traced.op_types(looping) or effects.of(stage) - samples.HARMLESS:
        return None
    at_once = tf.autograph.experimental.do_not_convert(lambda fn, elems, *_, **__: fn(elems))
    any_length = tf.nest.map_structure(
        lambda part: part._unbatch()._batch(None) if part.shape.rank else part, source.element_spec
    )
    with only_warn(None):  # The user's function may fail on the sample.
        whole = on_batches.traced_copy(looping._func, any_length, {tf.map_fn: at_once})
        if whole is None or samples.has_loop(whole) or on_batches.mixes_elements(whole.function.graph):
            return None
        element = _sample(source)
        expected, result = samples.call(looping, element), samples.call(whole, element)
        if elements.same_arrays(elements.arrays(expected), elements.arrays(result)):
            start = time.perf_counter_ns()
            samples.call(whole, element)
            return time.perf_counter_ns() - start
    return None


def _sample(source: Any) -> samples.Element:
    if stages.kind(source) == "batch" and (rows := samples.to_give(stages.inputs(source)[0])):
        size = int(source._batch_size)
        return [tf.stack(parts) for parts in zip(*(rows * size)[:size], strict=True)]
    return (samples.to_give(source) or samples.made_up(source.element_spec))[0]
