"""What each line of a map's function does. TensorFlow keeps the Python stack with each op that it traces."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfdata_doctor import ops
from tfdata_doctor.calls.live import effects, elements, python_state, stages, traced
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.calls.recording import samples
from tfdata_doctor.calls.recording.callers import owner_of
from tfdata_doctor.calls.recording.user_files import shown_path
from tfdata_doctor.context import FunctionLine
from tfdata_doctor.failures import only_warn

_NO_WORK = ("Const", "Identity", "NoOp", "Placeholder")
_MOST_OPS = 2000  # A larger function would delay the job's start, and swell its profile.


def of(stage: Any) -> tuple[FunctionLine, ...]:
    (wrapper,), (source,) = stage._functions(), stages.inputs(stage)
    graph = _looked_into(wrapper.function.graph)
    if len(operations := graph.get_operations()) > _MOST_OPS:
        return ()
    given = graph.inputs[: len(graph.inputs) - len(graph.internal_captures)]
    data = _depending_on(given, [op for op in operations if op.type not in ops.READ_SHAPES])
    outside = _frames(operations[0])  # A library's function has only the line of the map itself.
    working = (op for op in operations if op.type not in _NO_WORK)
    grouped = itertools.groupby(working, lambda op: _frames(op)[len(outside) :] or outside[-1:])
    groups = [(frames, [*own]) for frames, own in grouped if frames]
    order = {op: place for place, op in enumerate(operations)}
    last_uses = {
        tensor.ref(): max((order[op] for op in tensor.consumers()), default=0)
        for op in operations
        for tensor in op.outputs
        if tensor.name in data
    }
    held = [
        [ref.deref() for ref, use in last_uses.items() if order[ref.deref().op] <= order[own[-1]] < use]
        for _, own in groups
    ]
    sizes, steady = _sizes(graph, given, source, itertools.chain(*held)), _steady_effects(stage)
    lines = []
    for (frames, own), tensors in zip(groups, held, strict=True):
        nodes = {op: [*traced.nodes(graph, [op])] for op in own}
        everything = [*itertools.chain(*nodes.values())]
        on_data = (nodes[op] for op in own if any(tensor.name in data for tensor in op.outputs))
        known = [sizes[tensor.name] for tensor in tensors if tensor.name in sizes]
        is_random = any(ops.is_random(node.op) for node in everything)
        drawn = (op.outputs[0] for op in own if ops.is_random(op.type) and op.outputs)
        noise = {ops.NOISE for tensor in drawn if tensor.dtype.is_floating and tensor.shape.rank != 0}
        lines.append(
            FunctionLine(
                frames,
                tuple(sorted({node.op for node in itertools.chain(*on_data)} | noise)),
                varies=is_random or not steady.issuperset(effects.of_nodes(everything)),
                held_bytes=sum(known) if len(known) == len(tensors) else None,
                image_types=tuple(one.dtype.name for one in tensors if one.shape.rank not in (0, 1)),
            )
        )
    return tuple(lines)


def _looked_into(graph: Any) -> Any:
    """A `tf.function` is a single op that holds the real graph."""
    calls = [op for op in graph.get_operations() if op.type not in _NO_WORK]
    if len(calls) == 1 and calls[0].type.endswith("PartitionedCall") and [*calls[0].inputs] == graph.inputs:
        return graph._get_function(calls[0].get_attr("f").name).graph
    return graph


def _frames(op: Any) -> tuple[str, ...]:
    own = (one for one in op.traceback if owner_of(one.filename) == "user" and one.lineno)
    return tuple(f"{shown_path(one.filename)}:{one.lineno}" for one in own)


def _depending_on(tensors: Iterable[Any], operations: Iterable[Any]) -> set[str]:
    names = {tensor.name for tensor in tensors}
    for op in operations:
        if any(tensor.name in names for tensor in op.inputs):
            names.update(tensor.name for tensor in op.outputs)
    return names


def _steady_effects(stage: Any) -> set[Effect]:
    """Those that, in this stage, give the same in every epoch."""
    tables = {Effect.READS_TABLE} if Effect.READS_VARIABLE not in effects.of(stage) else set()
    return tables | (set() if python_state.of(stage).draws else {Effect.PYTHON})


def _sizes(graph: Any, given: list[Any], source: Any, tensors: Iterable[Any]) -> dict[str, int]:
    """By name. How large a decoded file is shows only on a sample."""
    sizes, unknown = {}, set()
    for tensor in tensors:
        if tensor.shape.is_fully_defined():
            sizes[tensor.name] = tensor.shape.num_elements() * tensor.dtype.size
        else:
            unknown.add(tensor.name)
    operations = graph.get_operations()
    if not unknown or not any(op.type.startswith("Decode") for op in operations):
        return sizes
    acting = [op for op in operations if op._is_stateful or "While" in op.type or op.type in ops.PYTHON]
    unsafe = [*graph.internal_captures, *(tensor for op in acting for tensor in op.outputs)]
    with only_warn(None):  # A file that is not there yet, say.
        if wanted := sorted(unknown - _depending_on(unsafe, operations)):
            found = [*map(_pruned(graph, given, wanted), samples.to_give(source))]
            for name, values in zip(wanted, zip(*found, strict=True), strict=False):
                sizes[name] = int(np.mean([elements.size_in_bytes([value]) for value in values]))
    return sizes


def _pruned(graph: Any, given: list[Any], wanted: list[str]) -> Any:
    """A function from an element to these tensors. It runs no op that they do not need."""
    definition = graph.as_graph_def()
    for node in definition.node:  # Control inputs only order the ops that have effects.
        node.input[:] = [name for name in node.input if not name.startswith("^")]
    whole = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(definition, name=""), [])
    part = whole.prune([tensor.name for tensor in given], wanted)
    return lambda element: part(*element)
