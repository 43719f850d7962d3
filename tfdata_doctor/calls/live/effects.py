"""What a stage's functions do besides computing their result, from the ops that they hold."""

import enum
import functools
import re
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tfdata_doctor import ops
from tfdata_doctor.calls.live import stages
from tfdata_doctor.calls.live.stages import Dataset


class Effect(enum.Enum):
    """Each value completes "this stage …"."""

    PYTHON = "calls Python"
    PYTHON_STATE = "keeps a state in Python"
    RANDOM = "uses random ops"
    SEEDED = "uses seeded random ops"
    READS_VARIABLE = "reads a variable, or a table that can change"
    READS_TABLE = "reads a lookup table"
    UPDATES_VARIABLE = "updates a variable"
    UPDATES_RESOURCE = "updates a table, queue or iterator"
    WRITES_DATA = "writes files or draws on a tf.data service"
    PREFETCHES = "prefetches"
    CACHES = "looks its results up in the table that a patch gave it"
    OTHER = "has side effects"
    HIDDEN = "holds a dataset that cannot be looked into"


_BY_PREFIX = (
    (ops.PYTHON, Effect.PYTHON),
    (("PrefetchDataset",), Effect.PREFETCHES),
    (("ReadVariable", "ResourceGather", "VariableShape", "VarIsInitialized"), Effect.READS_VARIABLE),
    (("LookupTableFind", "LookupTableSize", "LookupTableExport", "WordpieceTokenize"), Effect.READS_TABLE),
    (
        ("Assign", "ResourceScatter", "ResourceApply", "ResourceStridedSliceAssign", "ResourceCountUpTo",
         "RngReadAndSkip", "RngSkip", "StatefulUniform", "StatefulStandard", "StatefulTruncated",
         "StatefulRandom"),
        Effect.UPDATES_VARIABLE,
    ),
    (("WriteFile", "Save", "Snapshot", "DataService", "DatasetToTFRecord"), Effect.WRITES_DATA),
)  # fmt: skip

# Marked stateful, but with no state of their own. The functions that some of them call are read too.
_HARMLESS = {
    "Assert", "Case", "DummyMemoryCache", "DummySeedGenerator", "DisableCopyOnRead", "If",
    "StatefulPartitionedCall", "While",
}  # fmt: skip

_WRITING_CLASSES = ("Snapshot", "_Save", "DataService")

_by_function: weakref.WeakKeyDictionary[Any, frozenset[Effect]] = weakref.WeakKeyDictionary()


def of(stage: Dataset) -> frozenset[Effect]:
    """The effects of this stage alone."""
    found: set[Effect] = set()
    if stages.kind(stage) == "opaque":
        found.add(Effect.HIDDEN)
    if stages.kind(stage) == "prefetch":
        found.add(Effect.PREFETCHES)
    name = type(stage).__name__
    if any(part in name for part in _WRITING_CLASSES) and "SnapshotChunk" not in name:
        found.add(Effect.WRITES_DATA)
    if captured(stage, tf.variant):
        found.add(Effect.HIDDEN)  # a dataset that was built outside the function
    for wrapper in stage._functions():
        if wrapper not in _by_function:
            _by_function[wrapper] = frozenset(of_graph(wrapper.function.graph.as_graph_def()))
        found |= _by_function[wrapper]
    if Effect.READS_TABLE in found and any(map(_can_change, captured(stage, tf.resource))):
        found.add(Effect.READS_VARIABLE)
    return frozenset(found)


def has_table(stage: Dataset) -> bool:
    """Of a patch. Most functions capture no resource, and their graphs need not be read."""
    return bool(captured(stage, tf.resource)) and Effect.CACHES in of(stage)


def _can_change(handle: Any) -> bool:
    """Only its name tells a static table from a mutable one, without running an op on it."""
    return hasattr(handle, "numpy") and not re.search(r'name="(hash_table|\d+")', repr(handle))


def captured(stage: Dataset, dtype: Any) -> list[Any]:
    """What the stage's functions captured: `tf.resource` for variables and tables."""
    tensors = (tensor for wrapper in stage._functions() for tensor in wrapper.function.captured_inputs)
    return [tensor for tensor in tensors if tensor.dtype == dtype]


def of_graph(graph: Any) -> Iterator[Effect]:
    for body in (graph.node, *(function.node_def for function in graph.library.function)):
        yield from of_nodes(body)


def of_nodes(body: Any) -> Iterator[Effect]:
    return filter(None, (_of_node(node, body) for node in body))


def _of_node(node: Any, body: Any) -> Effect | None:
    if node.op.startswith("LookupTable") and ops.CACHING_FUNCTION in node.name:
        return Effect.CACHES
    for prefixes, effect in _BY_PREFIX:
        if node.op.startswith(prefixes) and not node.op.startswith("SnapshotChunk"):
            return effect
    if "Dataset" in node.op and ops.is_random(node.op):
        # A dataset made inside a function has its own generator, so the order of calls cannot matter.
        return Effect.RANDOM
    if node.op.startswith("CacheDataset") and _constant(node.input[1], body) != b"":
        return Effect.WRITES_DATA
    if node.op.startswith("Sentencepiece"):  # Its model is fixed, but it may sample among the best cuts.
        samples = node.op.startswith("SentencepieceTokenize") and _constant(node.input[2], body) not in (0, 1)
        return Effect.RANDOM if samples else None
    if node.op == "PrintV2" and node.attr["output_stream"].s.startswith(b"file://"):
        return Effect.WRITES_DATA
    if "Dataset" in node.op or node.op in _HARMLESS or not is_stateful(node.op):
        return None
    definition = op_def_registry.get(node.op)
    if any(attribute.name == "seed2" for attribute in definition.attr):
        seeded = any(name in node.attr and node.attr[name].i for name in ("seed", "seed2"))
        return Effect.SEEDED if seeded else Effect.RANDOM
    if any(argument.type == tf.resource.as_datatype_enum for argument in definition.input_arg):
        return Effect.UPDATES_RESOURCE
    return Effect.OTHER


def _constant(reference: str, body: Any) -> Any:
    name = reference.split(":")[0]
    node = next((node for node in body if node.name == name and node.op == "Const"), None)
    return node and tf.make_ndarray(node.attr["value"].tensor).tolist()


@functools.cache
def is_stateful(op: str) -> bool:
    definition = op_def_registry.get(op)
    return definition is not None and bool(definition.is_stateful)
