"""Build a stage again over other inputs or with other arguments. Nothing is changed in place.

A stage with a function gets the function as it was traced. Tracing it anew would run the user's
Python again, and see today's values of whatever it closes over.
"""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import batch_op, dataset_ops, interleave_op, map_op, readers
from tensorflow.python.data.util import nest, structure

from tfdata_doctor.calls.live import stages
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused
from tfdata_doctor.ops import AUTOTUNE

ParallelBatch = batch_op._ParallelBatchDataset
ParallelInterleave = interleave_op._ParallelInterleaveDataset
ParallelMap = map_op._ParallelMapDataset
ParallelReader = readers.ParallelInterleaveDataset

# The handles of the variables to use in place of those that a function captured, by the latter's id.
StandIns = Mapping[int, Any]

# For each class: its op, and the op's arguments that the class keeps as `_argument`.
_OPS = {
    "_BatchDataset": "BatchDatasetV2 batch_size drop_remainder",
    "_ParallelBatchDataset": "ParallelBatchDataset batch_size drop_remainder deterministic"
    " num_parallel_calls",
    "_FilterDataset": "FilterDataset",
    "_FlatMapDataset": "FlatMapDataset",
    "_GroupByWindowDataset": "GroupByWindowDataset",
    "_InterleaveDataset": "InterleaveDataset cycle_length block_length",
    "_ParallelInterleaveDataset": "ParallelInterleaveDatasetV4 cycle_length block_length deterministic"
    " num_parallel_calls buffer_output_elements prefetch_input_elements",
    "ParallelInterleaveDataset": "LegacyParallelInterleaveDatasetV2 cycle_length block_length deterministic"
    " buffer_output_elements prefetch_input_elements",
    "_MapDataset": "MapDataset use_inter_op_parallelism preserve_cardinality force_synchronous",
    "_ParallelMapDataset": "ParallelMapDatasetV2 use_inter_op_parallelism preserve_cardinality"
    " num_parallel_calls deterministic use_unbounded_threadpool",
    "_PaddedBatchDataset": "PaddedBatchDatasetV2 batch_size drop_remainder",
    "_RandomDataset": "RandomDatasetV2 seed seed2",
    "RandomDatasetV2": "RandomDatasetV2 seed seed2",
    "_RepeatDataset": "RepeatDataset count",
    "_ScanDataset": "ScanDataset",
    "_ShardDataset": "ShardDataset num_shards index",
    "_ShuffleDataset": "ShuffleDatasetV3 buffer_size seed seed2 reshuffle_each_iteration",
    "_SkipDataset": "SkipDataset count",
    "_TakeDataset": "TakeDataset count",
    "_TakeWhileDataset": "TakeWhileDataset",
    "_UnbatchDataset": "UnbatchDataset",
    "_UniqueDataset": "UniqueDataset",
    "_WindowDataset": "WindowDataset size shift stride drop_remainder",
}

# For each attribute that holds a function: the op's arguments for it and for what it captured.
_FUNCTIONS = {
    "_map_func": ("f", "other_arguments"),
    "_scan_func": ("f", "other_arguments"),
    "_predicate": ("predicate", "other_arguments"),
    "_key_func": ("key_func", "key_func_other_arguments"),
    "_reduce_func": ("reduce_func", "reduce_func_other_arguments"),
    "_window_size_func": ("window_size_func", "window_size_func_other_arguments"),
}

_recalled: dict[int, Any] = {}


def rebuild(
    stage: Dataset,
    inputs: list[Dataset] | None = None,
    *,
    form: type | None = None,
    stand_ins: StandIns | None = None,
    **arguments: Any,
) -> Dataset:
    """A new `stage` over `inputs`, of the class `form`, with some `arguments` replaced."""
    inputs = stages.inputs(stage) if inputs is None else inputs
    new: Dataset = object.__new__(form or type(stage))
    # The collector's notes describe the old stage, and would override a new name.
    new.__dict__.update({name: held for name, held in vars(stage).items() if not name.startswith("_tfdata_")})
    new.__dict__.update({f"_{name}": _stored(value) for name, value in arguments.items()})
    stages.hand_on_key(stage, new)
    with tf.device("CPU"):
        if type(new).__name__ in _OPS:
            _run_op(new, inputs, stand_ins or {})
        else:
            new = _call_api(new, inputs)
    return stages.hand_on_key(stage, new)


def _stored(value: Any) -> Any:
    return tf.constant(value, tf.int64) if type(value) is int else value


def _run_op(new: Dataset, inputs: list[Dataset], stand_ins: StandIns) -> None:
    op, *kept = _OPS[type(new).__name__].split()
    held = vars(new)
    arguments = new._common_args | {name: held[f"_{name}"] for name in kept if f"_{name}" in held}
    if inputs:
        (new._input_dataset,) = inputs
        arguments["input_dataset"] = inputs[0]._variant_tensor
    for attribute, (function_argument, captures_argument) in _FUNCTIONS.items():
        if attribute in held:
            function = held[attribute].function
            arguments[function_argument] = function
            arguments[captures_argument] = [stand_ins.get(id(c), c) for c in function.captured_inputs]
    match stages.kind(new):
        case "interleave" if "deterministic" in kept and "deterministic" not in arguments:
            new._deterministic = arguments["deterministic"] = determinism(new)
        case "padded_batch":
            del arguments["output_types"]
            arguments["padded_shapes"] = [tf.cast(s, tf.int64) for s in nest.flatten(new._padded_shapes)]
            arguments["padding_values"] = nest.flatten(new._padding_values)
        case "random":
            arguments["seed_generator"] = tf.raw_ops.DummySeedGenerator()
            arguments["rerandomize_each_iteration"] = bool(new._rerandomize)
        case "scan":
            arguments["initial_state"] = structure.to_tensor_list(new._state_structure, new._initial_state)
            arguments["preserve_cardinality"] = True
        case "shuffle":
            arguments["seed_generator"] = tf.raw_ops.DummySeedGenerator()
    dataset_ops.DatasetV2.__init__(new, getattr(tf.raw_ops, op)(**arguments))


def determinism(stage: Dataset) -> str:
    """The stage's `deterministic`: "true", "false" or "default". A sequential stage keeps its order."""
    if isinstance(stage, ParallelInterleave) and not hasattr(stage, "_deterministic"):
        setting = _forgotten(stage, "deterministic")
        return str(setting.s.decode()) if setting else "true"
    return str(getattr(stage, "_deterministic", "true"))


def cycle_length(stage: Dataset) -> int:
    """How many inputs an interleave has open, with AUTOTUNE resolved."""
    given = int(getattr(stage, "_cycle_length", 1))
    return _automatic_cycle_length(stages.parallel_calls(stage)) if given == AUTOTUNE else given


@functools.cache
def _automatic_cycle_length(calls: int | None) -> int:
    """It depends on the cores, `calls` and TensorFlow's version, so see when the first input comes again."""
    twice_each = tf.data.Dataset.range(2**31).interleave(
        lambda index: tf.data.Dataset.from_tensors(index).repeat(2), num_parallel_calls=calls
    )
    return next(position for position, index in enumerate(twice_each) if position and index == 0)


def _forgotten(stage: Dataset, argument: str) -> Any:
    """An argument that Python does not keep, read from the serialised graph. None if that fails."""
    if stages.key(stage) not in _recalled:
        graph = serialised(stage._variant_tensor)
        nodes = {node.name: node for node in graph.node} if graph else {}
        output = next((node.input[0] for node in nodes.values() if node.op == "_Retval"), None)
        _recalled[stages.key(stage)] = copy.copy(nodes[output].attr[argument]) if output else None
    return _recalled[stages.key(stage)]


def serialised(variant: Any) -> Any:
    """The GraphDef of a dataset's variant tensor, or None if it has none."""
    ignore_state = tf.data.experimental.ExternalStatePolicy.IGNORE.value
    try:
        data = tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=ignore_state)
    except tf.errors.OpError:
        return None
    graph = tf.compat.v1.GraphDef.FromString(data.numpy())
    return graph if graph.node else None


def _call_api(stage: Dataset, inputs: list[Dataset]) -> Dataset:
    first, name = inputs[0], getattr(stage, "_name", None)
    match stages.kind(stage):
        case "assert_cardinality":
            return type(stage)(first, stage._expected_cardinality)
        case "cache":
            return first.cache(stage._filename, name=name)
        case "concatenate":
            return first.concatenate(inputs[1], name=name)
        case "copies":
            return stages.Copies(inputs, name)
        case "ignore_errors":
            setting = _forgotten(stage, "log_warning")
            return first.ignore_errors(log_warning=setting.b if setting else True, name=name)
        case "prefetch":
            return first.prefetch(int(stage._buffer_size), name=name)
        case "sample_from_datasets":
            return type(stage)(first, inputs[1:], stage._stop_on_empty_dataset)
        case "view":
            return with_spec(first, stage.element_spec)
        case "with_options":
            return with_options(first, stage.options())
        case "zip":
            return type(stage)(nest.pack_sequence_as(stage._datasets, inputs), name)
    raise Refused(f"a {type(stage).__name__} cannot be built again")


def with_options(dataset: Dataset, options: Any) -> Dataset:
    """Like the method, but without its warning for each option that gets another value."""
    new: Dataset = object.__new__(dataset_ops._OptionsDataset)
    new._input_dataset, new._name = dataset, None
    with tf.device("CPU"):
        variant = tf.raw_ops.OptionsDataset(
            input_dataset=dataset._variant_tensor,
            serialized_options=options._to_proto().SerializeToString(),
            **new._common_args,
        )
    dataset_ops.DatasetV2.__init__(new, variant)
    new._options_attr = new.options()
    return new


def with_cardinality_of(old: Dataset, new: Dataset) -> Dataset:
    """`new` gives as many elements as `old`, but TensorFlow may be unable to tell."""
    length = stages.cardinality(old)
    if length in (stages.UNKNOWN, stages.cardinality(new)):
        return new
    return new.apply(tf.data.experimental.assert_cardinality(length))


def with_spec(dataset: Dataset, element_spec: Any) -> Dataset:
    return dataset_ops._RestructuredDataset(dataset, element_spec)


def transform(
    root: Dataset,
    visit: Callable[[Dataset, list[Dataset]], Dataset | None],
    stop: Callable[[Dataset], bool] = stages.is_sealed,
) -> Dataset:
    """Offer each stage, with its new inputs, to `visit`, and rebuild what reads the stages it replaces."""
    done: dict[int, Dataset] = {}
    for stage in stages.walk(root, stop):
        old = [] if stop(stage) else stages.inputs(stage)
        inputs = [done[id(source)] for source in old]
        new = visit(stage, inputs)
        if new is None:
            unchanged = all(a is b for a, b in zip(old, inputs, strict=True))
            new = stage if unchanged else rebuild(stage, inputs)
        done[id(stage)] = new
    return done[id(root)]


def detach(root: Dataset) -> Dataset:
    """Give `root` shuffles of its own, so that iterating it does not move another dataset's on."""
    return transform(root, lambda stage, inputs: rebuild(stage, inputs) if stages.reshuffles(stage) else None)


def in_order(root: Dataset) -> Dataset:
    """`root` with its parallel stages keeping their order, so that two passes can be compared."""

    def visit(stage: Dataset, inputs: list[Dataset]) -> Dataset | None:
        is_in_order = determinism(stage) == "true" or not inputs
        return None if is_in_order else rebuild(stage, inputs, deterministic="true")

    return transform(root, visit, lambda stage: stages.is_sealed(stage) or stages.kind(stage) == "cache")
