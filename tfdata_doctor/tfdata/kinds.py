"""Every kind of iterator that TensorFlow has, in one table."""

import functools
import re
from enum import Enum, auto
from typing import NamedTuple

from tfdata_doctor.pipeline.stage import Role


class Index(Enum):
    """What `[N]` after this kind means in its inputs' names."""

    INNER = auto()
    EPOCH = auto()
    BRANCH = auto()


class Pulls(Enum):
    """How many input elements one output takes."""

    ONE = auto()
    BATCH = auto()
    VARIES = auto()


class Kind(NamedTuple):
    calls: tuple[str, ...]  # in the user's code, in the order written
    role: Role
    pulls: Pulls = Pulls.VARIES
    asynchronous: bool = False
    suffix: Index = Index.INNER


def _kind(calls: str, role: Role, pulls: Pulls = Pulls.VARIES, suffix: Index = Index.INNER) -> Kind:
    return Kind(tuple(calls.split()), role, pulls, False, suffix)


def _threaded(calls: str, role: Role, pulls: Pulls = Pulls.VARIES) -> Kind:
    return Kind(tuple(calls.split()), role, pulls, True)


_ONE, _BATCH = Pulls.ONE, Pulls.BATCH
_WRAPPER = _kind("", Role.WRAPPER, _ONE)

# Keyed by the trace's name without its version suffix.
KINDS = {
    "Root": _WRAPPER,
    "Model": _WRAPPER,
    "MaxIntraOpParallelism": _WRAPPER,
    "PrivateThreadPool": _WRAPPER,
    "Prefetch": _threaded("prefetch", Role.PREFETCH, _ONE),
    "Map": _kind("map", Role.MAP, _ONE),
    "ParallelMap": _threaded("map", Role.MAP, _ONE),
    "MapAndBatch": _threaded("map batch", Role.MAP, _BATCH),
    "ParseExample": _threaded("parse_example_dataset", Role.MAP, _ONE),
    "Batch": _kind("batch", Role.BATCH, _BATCH),
    "PaddedBatch": _kind("padded_batch", Role.BATCH, _BATCH),
    "DenseToSparseBatch": _kind("sparse_batch", Role.BATCH),
    "ParallelBatch": _threaded("batch", Role.BATCH, _BATCH),
    "Unbatch": _kind("unbatch", Role.UNBATCH),
    "Rebatch": _kind("rebatch", Role.OTHER),
    "Filter": _kind("filter", Role.FILTER),
    "ParallelFilter": _threaded("filter", Role.FILTER),
    "Shard": _kind("shard", Role.SHARD),
    "FiniteSkip": _kind("skip", Role.SKIP),
    "EmptySkip": _kind("skip", Role.SKIP),
    "FiniteTake": _kind("take", Role.STATEFUL, _ONE),
    "EmptyTake": _kind("take", Role.STATEFUL),
    "TakeWhile": _kind("take_while", Role.STATEFUL, _ONE),
    "Scan": _kind("scan", Role.STATEFUL, _ONE),
    "Unique": _kind("unique", Role.STATEFUL),
    "GroupByReducer": _kind("group_by_reducer", Role.STATEFUL),
    "GroupByWindow": _kind("group_by_window", Role.OTHER),
    "Window": _kind("window", Role.WINDOW),
    "Shuffle": _kind("shuffle", Role.SHUFFLE, _ONE),
    "ShuffleAndRepeat": _kind("shuffle repeat", Role.SHUFFLE, _ONE),
    "GlobalShuffle": _kind("global_shuffle", Role.STATEFUL, _ONE),
    "ForeverRepeat": _kind("repeat", Role.REPEAT, _ONE, Index.EPOCH),
    "FiniteRepeat": _kind("repeat", Role.REPEAT, _ONE, Index.EPOCH),
    "EmptyRepeat": _kind("repeat", Role.REPEAT, suffix=Index.EPOCH),
    # Each of these hands every call to an inner iterator, which does the work.
    "MemoryCache": _WRAPPER,
    "FileCache": _WRAPPER,
    "Snapshot": _WRAPPER,
    "MemoryCacheImpl": _kind("cache", Role.CACHE),
    "FileCacheImpl": _kind("cache", Role.CACHE),
    "SnapshotReader": _kind("snapshot", Role.STATEFUL),
    "SnapshotWriter": _kind("snapshot", Role.STATEFUL),
    "SnapshotPassthrough": _kind("snapshot", Role.STATEFUL),
    "FlatMap": _kind("flat_map", Role.INTERLEAVE),
    "Interleave": _kind("interleave", Role.INTERLEAVE),
    "ParallelInterleave": _threaded("interleave", Role.INTERLEAVE),
    "LegacyParallelInterleave": _threaded("interleave", Role.INTERLEAVE),
    "Zip": _kind("zip", Role.OTHER, _ONE, Index.BRANCH),
    "Concatenate": _kind("concatenate", Role.OTHER, suffix=Index.BRANCH),
    "DirectedInterleave": _kind("sample_from_datasets", Role.OTHER, suffix=Index.BRANCH),
    "ChooseFastest": _kind("choose_fastest", Role.OTHER, suffix=Index.BRANCH),
    "WeightedFlatMap": _kind("weighted_flat_map", Role.OTHER, suffix=Index.BRANCH),
    "IgnoreErrors": _kind("ignore_errors", Role.OTHER),
    "AssertCardinality": _kind("assert_cardinality", Role.OTHER, _ONE),
    "Load": _kind("load", Role.OTHER, _ONE),
    "Save": _kind("save", Role.STATEFUL, _ONE),
    "TFRecord": _kind("TFRecordDataset", Role.FILE),
    "TextLine": _kind("TextLineDataset", Role.FILE),
    "FixedLengthRecord": _kind("FixedLengthRecordDataset", Role.FILE),
    "CSV": _kind("CsvDataset", Role.FILE),
    "Sql": _kind("SqlDataset", Role.FILE),
    "SnapshotDatasetReader": _kind("load", Role.FILE),
    "SnapshotNestedDatasetReader": _kind("shards", Role.MEMORY),
    "TensorSlice": _kind("from_tensor_slices", Role.MEMORY),
    "FromTensor": _kind("from_tensors", Role.MEMORY),
    "SparseTensorSlice": _kind("from_sparse_tensor_slices", Role.MEMORY),
    "Range": _kind("range", Role.MEMORY),
    "Random": _kind("random", Role.MEMORY),
    "List": _kind("from_list", Role.MEMORY),
    "Generator": _kind("from_generator", Role.GENERATOR),
    "DataService": _threaded("distribute", Role.SERVICE),
}

_VERSION_SUFFIX = re.compile(r"V\d+$")


def unversioned(trace_name: str) -> str:
    return _VERSION_SUFFIX.sub("", trace_name)


@functools.lru_cache(256)
def kind_of(trace_name: str) -> Kind:
    """An unknown iterator keeps its name, and its inputs' events show how it behaves."""
    return KINDS.get(unversioned(trace_name)) or Kind((trace_name,), Role.OTHER)
