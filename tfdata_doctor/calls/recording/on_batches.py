"""Try on a batch what a stage does for each element: whether it gives the same, and what a row costs."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper

from tfdata_doctor import ops
from tfdata_doctor.calls.live import effects, elements, facts, stages, traced
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.calls.recording import samples
from tfdata_doctor.calls.recording.isolation import Isolator
from tfdata_doctor.calls.recording.row_timer import RowTimer
from tfdata_doctor.failures import only_warn
from tfdata_doctor.thresholds import FEWEST_TENSORS

# A larger element or function gains little from batching, and trying would delay the job's start.
_MOST_BYTES = 2 * 2**20
_MOST_OPS = 5000
_MOST_COLUMNS = 4
_KEEP_ROWS = ("prefetch", "repeat", "shard", "shuffle", "skip", "take", "with_options")
_DIFFERS = {"on_batches": "differs"}
_OF_DRAWING = {Effect.RANDOM, Effect.SEEDED, Effect.UPDATES_VARIABLE}
_MAKE_SEEDS = ("StatelessRandomGet", "Rng")


def try_out(stage: Any, timer: RowTimer) -> dict[str, Any]:
    """Fields of the `CallSite` of a map, a filter or a batch."""
    if stages.kind(stage) == "batch":
        return {"row_ns": _gathering_ns(stage, timer)}
    (source,), (single,) = stages.inputs(stage), stage._functions()
    spec, acts = source.element_spec, effects.of(stage) - samples.HARMLESS
    if (
        not facts.has_fixed_shape(spec)
        or (facts.element_bytes(source) or 0) > _MOST_BYTES
        or len(single.function.graph.get_operations()) > _MOST_OPS
        or not all(isinstance(part, tf.TensorSpec) for part in tf.nest.flatten(single.output_structure))
        or (acts and not (acts <= _OF_DRAWING and facts.draws_random_numbers(stage)))
    ):
        return {}
    batch_spec = tf.nest.map_structure(lambda part: part._batch(None), spec)
    outcome, batched = "same", traced_copy(single._func, batch_spec)
    if batched is None and "ParseExampleV2" in traced.op_types(single):
        swap = {tf.io.parse_single_example: tf.io.parse_example}
        outcome, batched = "with_parse_example", traced_copy(single._func, batch_spec, swap)
    if batched is None:
        # The copy may have failed for want of something that it is not allowed to touch.
        return _DIFFERS if traced_copy(single._func, spec) else {}
    if not _shapes_agree(single, batched) or mixes_elements(batched.function.graph):
        return _DIFFERS
    if acts:  # To run it would use up the user's random numbers.
        return {"on_batches": _judge_draws(single, batched)} if outcome == "same" else {}
    if samples.has_loop(single, batched) or not (rows := _tried_singly(single, source)):
        return {}
    try:  # Stacking fails if the results' shapes differ.
        given, expected = ([tf.stack(parts) for parts in zip(*side, strict=True)] for side in rows)
        if not elements.same_arrays(elements.arrays(expected), elements.arrays(samples.call(batched, given))):
            return _DIFFERS
    except tf.errors.OpError:
        return _DIFFERS
    if stages.kind(stage) == "filter":
        return {"on_batches": outcome}
    size = max(map(elements.size_in_bytes, (given, expected))) // samples.SIZE
    row_ns = timer.row_ns(
        lambda count: functools.partial(batched.function, *_gathering(given, count)()), size
    )
    return {"on_batches": outcome, "row_ns": row_ns}


def _gathering_ns(batch: Any, timer: RowTimer) -> float | None:
    """For one more row of each of the arrays that `batch` reads, if there are enough for advice."""
    (source,) = stages.inputs(batch)
    while stages.kind(source) in _KEEP_ROWS:
        (source,) = stages.inputs(source)
    arrays = source._tensors if type(source).__name__ == "_TensorSliceDataset" else []
    is_plain = all("CPU" in array.backing_device and array.dtype != tf.variant for array in arrays)
    if len(arrays) * int(batch._batch_size) < FEWEST_TENSORS or not is_plain:
        return None
    some = arrays[:: math.ceil(len(arrays) / _MOST_COLUMNS)]
    row_ns = timer.row_ns(functools.partial(_gathering, some), elements.size_in_bytes(_gathering(some, 1)()))
    return row_ns and row_ns * len(arrays) / len(some)


def _gathering(arrays: list[Any], count: int) -> Callable[[], list[Any]]:
    """Other rows each time, as a shuffle would give, since the last ones are in the CPU's cache."""
    rows = tf.constant(np.random.default_rng().integers(len(arrays[0]), size=count))
    return lambda: [tf.raw_ops.GatherV2(params=array, indices=rows, axis=0) for array in arrays]


def traced_copy(function: Any, spec: Any, swaps: Any = None) -> Any:
    # `tf.map_fn` sets a caching device on the job's variable scope, and leaves it set if it fails.
    copied_scope = tf.compat.v1.variable_scope(tf.compat.v1.get_variable_scope(), auxiliary_name_scope=False)
    with only_warn(None), copied_scope:
        return StructuredFunctionWrapper(Isolator(swaps or {}).copy(function), "trial", input_structure=spec)
    return None


def _shapes_agree(single: Any, batched: Any) -> bool:
    ones, manys = tf.nest.flatten(single.output_structure), tf.nest.flatten(batched.output_structure)
    return len(ones) == len(manys) and all(
        one._batch(None).is_compatible_with(many) and not many.shape.is_fully_defined()
        for one, many in zip(ones, manys, strict=True)
    )


def mixes_elements(graph: Any) -> bool:
    """Whether a result depends on numbers that have lost the batch's axis, as its mean has.

    A sample of like elements would not show it.
    """
    data = {tensor.name for tensor in graph.inputs if not tensor.shape.is_fully_defined()}
    mixed: set[str] = set()
    for op in graph.get_operations():
        given = {tensor.name for tensor in op.inputs}
        for result in op.outputs if op.type not in ops.READ_SHAPES else ():
            if given & data:
                data.add(result.name)
            of_floats = any(tensor.name in data and tensor.dtype.is_floating for tensor in op.inputs)
            if given & mixed or (of_floats and result.shape.is_fully_defined()):
                mixed.add(result.name)
    return any(tensor.name in mixed for tensor in graph.outputs)


def _judge_draws(single: Any, batched: Any) -> str | None:
    """The batch's size is the only unknown, so a draw of a known size is shared by all its elements."""
    graph = batched.function.graph
    nested = (node.op for function in graph.as_graph_def().library.function for node in function.node_def)
    updates = [op.inputs[1] for op in graph.get_operations() if op.type.startswith("Assign")]
    if any(map(ops.is_random, nested)) or any(value.shape != (2,) for value in updates):  # not only seeds
        return None
    if not all(draw.shape.is_fully_defined() for draw in _draws(single)):
        return None
    shared = (draw.shape.is_fully_defined() or "Shuffle" in draw.op.type for draw in _draws(batched))
    return "differs" if any(shared) else "same_shapes"


def _draws(wrapper: Any) -> list[Any]:
    found = (op for op in wrapper.function.graph.get_operations() if ops.is_random(op.type))
    return [op.outputs[0] for op in found if not op.type.startswith(_MAKE_SEEDS)]


def _tried_singly(single: Any, source: Any) -> tuple[list[samples.Element], list[samples.Element]] | None:
    """A sample and its results. None if no sample could be had, or the user's own function fails on it."""
    for draw in (lambda: samples.to_give(source), lambda: samples.made_up(source.element_spec)):
        with contextlib.suppress(tf.errors.OpError):  # A file that is not there yet, say.
            if sample := (draw() * samples.SIZE)[: samples.SIZE]:
                return sample, [samples.call(single, element) for element in sample]
    return None
