"""Parts of a map's traced function: what depends on what, and the values that a sample gives inside it."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfdata_doctor import ops
from tfdata_doctor.calls.recording import samples

NO_WORK = ("Const", "Identity", "NoOp", "Placeholder")


def looked_into(graph: Any) -> Any:
    """A `tf.function` is a single op that holds the real graph."""
    calls = [op for op in graph.get_operations() if op.type not in NO_WORK]
    if len(calls) == 1 and calls[0].type.endswith("PartitionedCall") and [*calls[0].inputs] == graph.inputs:
        return graph._get_function(calls[0].get_attr("f").name).graph
    return graph


def element_of(graph: Any) -> list[Any]:
    return list(graph.inputs[: len(graph.inputs) - len(graph.internal_captures)])


def working_on_data(graph: Any) -> list[Any]:
    return [op for op in graph.get_operations() if op.type not in ops.READ_SHAPES]


def depending_on(tensors: Iterable[Any], operations: Iterable[Any]) -> set[str]:
    names = {tensor.name for tensor in tensors}
    for op in operations:
        if any(tensor.name in names for tensor in op.inputs):
            names.update(tensor.name for tensor in op.outputs)
    return names


def sampled(graph: Any, source: Any, names: set[str], most: int = samples.SIZE) -> dict[str, tuple[Any, ...]]:
    """Their values for a few elements of `source`, without those that an op with effects leads to."""
    operations = graph.get_operations()
    acting = [op for op in operations if op._is_stateful or "While" in op.type or op.type in ops.PYTHON]
    unsafe = [*graph.internal_captures, *(tensor for op in acting for tensor in op.outputs)]
    if not (wanted := sorted(names - depending_on(unsafe, operations))):
        return {}
    definition = graph.as_graph_def()
    for node in definition.node:  # Control inputs only order the ops that have effects.
        node.input[:] = [name for name in node.input if not name.startswith("^")]
    whole = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(definition, name=""), [])
    part = whole.prune([tensor.name for tensor in element_of(graph)], wanted)
    found = [part(*element) for element in samples.to_give(source)[:most]]
    return dict(zip(wanted, zip(*found, strict=True), strict=False))
