"""Read a built dataset as a graph of stages.

Each dataset object keeps its inputs, arguments and traced functions in private attributes. Working on
those, and not on a serialised graph, leaves variables and tables live and copies no data.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

Dataset = Any
UNKNOWN = -2  # as a cardinality

_KINDS = {
    "_AssertCardinalityDataset": "assert_cardinality",
    "_BatchDataset": "batch",
    "_ParallelBatchDataset": "batch",
    "CacheDataset": "cache",
    "_ConcatenateDataset": "concatenate",
    "_DirectedInterleaveDataset": "sample_from_datasets",
    "_FilterDataset": "filter",
    "_FlatMapDataset": "flat_map",
    "_GroupByWindowDataset": "group_by_window",
    "_IgnoreErrorsDataset": "ignore_errors",
    "_InterleaveDataset": "interleave",
    "_ParallelInterleaveDataset": "interleave",
    "ParallelInterleaveDataset": "interleave",
    "_MapDataset": "map",
    "_ParallelMapDataset": "map",
    "_OptionsDataset": "with_options",
    "_PaddedBatchDataset": "padded_batch",
    "_PrefetchDataset": "prefetch",
    "_RandomDataset": "random",
    "RandomDatasetV2": "random",
    "_RepeatDataset": "repeat",
    "_RestructuredDataset": "view",
    "_DenseToRaggedDataset": "view",
    "_ScanDataset": "scan",
    "_ShardDataset": "shard",
    "_ShuffleDataset": "shuffle",
    "_SkipDataset": "skip",
    "_TakeDataset": "take",
    "_TakeWhileDataset": "take_while",
    "_UnbatchDataset": "unbatch",
    "_UniqueDataset": "unique",
    "_WindowDataset": "window",
    "_ZipDataset": "zip",
}

_keys: weakref.WeakKeyDictionary[Dataset, int] = weakref.WeakKeyDictionary()
_next_key = itertools.count()


class Copies(tf.data.Dataset):
    """Several pipelines, each run on its own thread, taking turns to give an element."""

    def __init__(self, copies: list[Dataset], name: str | None = None) -> None:
        self._copies, self._name = copies, name
        merged = tf.data.Dataset.from_tensor_slices(copies).interleave(
            lambda copy: copy, len(copies), num_parallel_calls=len(copies), deterministic=True, name=name
        )
        # Options do not pass out of datasets that are elements.
        self._merged = merged.with_options(copies[0].options())
        super().__init__(self._merged._variant_tensor)

    def _inputs(self) -> list[Dataset]:
        return self._copies

    @property
    def element_spec(self) -> Any:
        return self._copies[0].element_spec


def is_tensorflows(stage_or_function: Any) -> bool:
    return str(getattr(stage_or_function, "__module__", "")).startswith("tensorflow.python.data.")


def unwrap(dataset: Dataset) -> Dataset:
    """Look through the file readers and the version 1 adapter, which only hold another dataset."""
    while is_tensorflows(dataset):
        inner = vars(dataset).get("_impl", vars(dataset).get("_dataset"))
        if getattr(inner, "_variant_tensor", None) is not dataset._variant_tensor:
            break
        dataset = inner
    return dataset


def kind(stage: Dataset) -> str:
    """The API call that made a stage, or `source`, or `opaque` if its workings are unknown."""
    if isinstance(stage, Copies):
        return "copies"
    name = type(stage).__name__
    if not is_tensorflows(stage) or name == "_VariantDataset":
        return "opaque"
    if name in _KINDS:
        return _KINDS[name]
    nested = any(isinstance(spec, tf.data.DatasetSpec) for spec in tf.nest.flatten(stage.element_spec))
    return "opaque" if stage._inputs() or nested else "source"


def inputs(stage: Dataset) -> list[Dataset]:
    held = [stage._mapped_dataset] if hasattr(stage, "_mapped_dataset") else stage._inputs()
    return [unwrap(dataset) for dataset in held]


def is_seeded(stage: Dataset) -> bool:
    return bool(stage._seed != 0 or stage._seed2 != 0)


def reshuffles(stage: Dataset) -> bool:
    """Whether the stage counts its iterators, to give each another order."""
    if kind(stage) == "shuffle":
        return stage._reshuffle_each_iteration is None or bool(stage._reshuffle_each_iteration)
    return kind(stage) == "random" and bool(stage._rerandomize)


def is_sealed(stage: Dataset) -> bool:
    """Whether the stage cannot be built again, which puts all that feeds it out of reach."""
    if kind(stage) == "shuffle":
        # It drew its one order when it was made; a copy would draw another, and leak a take/skip split.
        return not reshuffles(stage) and not is_seeded(stage)
    return kind(stage) == "opaque"


def walk(root: Dataset, stop: Callable[[Dataset], bool] = lambda _: False) -> list[Dataset]:
    """Every stage once, each after its inputs, without entering the inputs of those that `stop`."""
    order: list[Dataset] = []
    seen: set[int] = set()
    pending = [(root, False)]
    while pending:
        stage, entered = pending.pop()
        if entered:
            order.append(stage)
        elif id(stage) not in seen:
            seen.add(id(stage))
            pending.append((stage, True))
            if not stop(stage):
                pending.extend((source, False) for source in reversed(inputs(stage)))
    return order


def cardinality(stage: Dataset) -> int:
    return int(stage.cardinality())


def key(stage: Dataset) -> int:
    """A number that a stage hands on to its rebuilt forms."""
    if stage not in _keys:
        _keys[stage] = next(_next_key)
    return _keys[stage]


def hand_on_key(old: Dataset, new: Dataset) -> Dataset:
    _keys[new] = key(old)
    return new


def python_function(stage: Dataset) -> Any:
    """The callable that the user passed to the stage, if any."""
    return next((wrapper._func for wrapper in stage._functions()), None)


def parallel_calls(stage: Dataset) -> int | None:
    """The stage's `num_parallel_calls`, or None if it is sequential."""
    if hasattr(stage, "_num_parallel_calls"):
        return int(stage._num_parallel_calls)
    return int(stage._cycle_length) if type(stage).__name__ == "ParallelInterleaveDataset" else None
