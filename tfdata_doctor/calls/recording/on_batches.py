"""Try the function of a map or filter on a batch, to see whether it could come after `batch`."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper

from tfdata_doctor import ops
from tfdata_doctor.calls.live import effects, elements, facts, stages, traced
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.calls.recording import samples
from tfdata_doctor.calls.recording.isolation import Isolator
from tfdata_doctor.calls.recording.user_files import no_warnings
from tfdata_doctor.failures import only_warn

# A larger element or function gains little from batching, and trying would delay the job's start.
_MOST_BYTES = 2 * 2**20
_MOST_OPS = 5000
_OF_DRAWING = {Effect.RANDOM, Effect.SEEDED, Effect.UPDATES_VARIABLE}
_MAKE_SEEDS = ("StatelessRandomGet", "Rng")
_READ_SHAPES = ("Shape", "ShapeN", "Size", "Rank")


def try_on_batch(stage: Any) -> str | None:
    """A value for `CallSite.on_batches`."""
    (source,), (single,) = stages.inputs(stage), stage._functions()
    spec, acts = source.element_spec, effects.of(stage) - samples.HARMLESS
    if (
        not tf.executing_eagerly()
        or not facts.has_fixed_shape(spec)
        or (facts.element_bytes(source) or 0) > _MOST_BYTES
        or len(single.function.graph.get_operations()) > _MOST_OPS
        or not all(isinstance(part, tf.TensorSpec) for part in tf.nest.flatten(single.output_structure))
        or (acts and not (acts <= _OF_DRAWING and facts.draws_random_numbers(stage)))
    ):
        return None
    batch_spec = tf.nest.map_structure(lambda part: part._batch(None), spec)
    with _quietly(), tf.device("/CPU:0"):
        outcome, batched = "same", _copy(single._func, batch_spec)
        if batched is None and "ParseExampleV2" in traced.op_types(single):
            swap = {tf.io.parse_single_example: tf.io.parse_example}
            outcome, batched = "with_parse_example", _copy(single._func, batch_spec, swap)
        if batched is None:
            # The copy may have failed for want of something that it is not allowed to touch.
            return "differs" if _copy(single._func, spec) else None
        if not _shapes_agree(single, batched) or _mixes_elements(batched.function.graph):
            return "differs"
        if acts:  # To run it would use up the user's random numbers.
            return _judge_draws(single, batched) if outcome == "same" else None
        agree = (
            None
            if samples.has_loop(batched) or samples.has_loop(single)
            else _values_agree(single, batched, source)
        )
    return None if agree is None else outcome if agree else "differs"


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("tensorflow")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with no_warnings():
            yield
    finally:
        logger.disabled = was_disabled


def _copy(function: Any, spec: Any, swaps: Any = None) -> Any:
    with only_warn(None):
        return StructuredFunctionWrapper(Isolator(swaps or {}).copy(function), "trial", input_structure=spec)
    return None


def _shapes_agree(single: Any, batched: Any) -> bool:
    ones, manys = tf.nest.flatten(single.output_structure), tf.nest.flatten(batched.output_structure)
    return len(ones) == len(manys) and all(
        one._batch(None).is_compatible_with(many) and not many.shape.is_fully_defined()
        for one, many in zip(ones, manys, strict=True)
    )


def _mixes_elements(graph: Any) -> bool:
    """Whether a result depends on numbers that have lost the batch's axis, as its mean has.

    A sample of like elements would not show it.
    """
    data = {tensor.name for tensor in graph.inputs if not tensor.shape.is_fully_defined()}
    mixed: set[str] = set()
    for op in graph.get_operations():
        given = {tensor.name for tensor in op.inputs}
        for result in op.outputs if op.type not in _READ_SHAPES else ():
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


def _values_agree(single: Any, batched: Any, source: Any) -> bool | None:
    """None if no sample could be had, or the user's own function fails on it."""
    for sample in (_real_sample(source), samples.made_up(source.element_spec)):
        try:
            expected = [samples.call(single, element) for element in sample]
        except tf.errors.OpError:
            continue
        if sample:
            try:
                results = samples.call(batched, [tf.stack(parts) for parts in zip(*sample, strict=True)])
            except tf.errors.OpError:
                return False
            try:
                stacked = [tf.stack(parts) for parts in zip(*expected, strict=True)]
            except tf.errors.OpError:  # Their shapes differ.
                return False
            return elements.same_arrays(elements.arrays(stacked), elements.arrays(results))
    return None


def _real_sample(source: Any) -> list[samples.Element]:
    try:
        found = samples.real(source)
    except tf.errors.OpError:  # A file that is not there yet, say.
        return []
    return (found * samples.SIZE)[: samples.SIZE]
