"""Long names, such as `Iterator::Root::Zip[1]::FlatMap[7]::TFRecord`: a path from consumer to source."""

import functools
import re

from tfdata_doctor.tfdata.kinds import Index, kind_of
from tfdata_doctor.trace import limits, problems

REDUCE = "ReduceIterator"
_FIRST_SEGMENTS = ("Iterator::", f"{REDUCE}::", "SingleElementIterator::", "Save::", "ToTFRecordOpIterator::")
_INDEXED = re.compile(r"([^\[]*)\[(.*)\]", re.DOTALL)
# These iterators' names are their parent's with a word glued on.
_GLUED = re.compile(r"(MemoryCache|FileCache)Impl|(Snapshot)(?:Reader|Writer|Passthrough)(?:Impl)?")
_NUMBERED_READER = re.compile(r"(?<=^SnapshotDatasetReader)/_\d+$")  # one for each shard that `load` reads


def is_iterator(name: str) -> bool:
    return name.startswith(_FIRST_SEGMENTS)


def split_index(segment: str) -> tuple[str, str | None]:
    match = _INDEXED.fullmatch(segment)
    return (match[1], match[2]) if match else (segment, None)


@functools.lru_cache(4096)
def _merged_segment(segment: str) -> str:
    kind, index = split_index(segment)
    meaning = kind_of(kind).suffix
    if index is None or meaning is Index.BRANCH:
        return segment
    return kind if meaning is Index.EPOCH else f"{kind}[0]"


def stage_name(long_name: str) -> str:
    """The name that all instances of a stage share: epochs are dropped, and every file is `[0]`."""
    segments = long_name.split("::")
    if len(segments) > limits.STAGE_DEPTH:
        raise problems.over_limit(f"a pipeline more than {limits.STAGE_DEPTH} stages deep")
    *path, last = segments
    return "::".join([*map(_merged_segment, path), _NUMBERED_READER.sub("", split_index(last)[0])])


def last_segment(name: str) -> str:
    return name.rpartition("::")[2]


@functools.lru_cache(limits.STAGES)
def parent_name(name: str) -> str | None:
    path, _, last = name.rpartition("::")
    if glued := _GLUED.fullmatch(last):
        return f"{path}::{glued[1] or glued[2]}"
    path = path.removesuffix("::WriterIterator")
    above, separator, parent = path.rpartition("::")
    return f"{above}::{split_index(parent)[0]}" if separator else None


def with_ancestors(name: str) -> list[str]:
    chain = [name]
    while (parent := parent_name(chain[-1])) is not None:
        chain.append(parent)
    return chain


def parent_index(name: str) -> str | None:
    """The `N` of the parent's `[N]`."""
    path, _, last = name.rpartition("::")
    return None if _GLUED.fullmatch(last) else split_index(last_segment(path))[1]


@functools.lru_cache(limits.STAGES)
def is_inner(name: str) -> bool:
    """Whether this is the top of a dataset that its parent makes anew for each file or group."""
    parent = parent_name(name)
    return (
        parent is not None
        and parent_index(name) is not None
        and kind_of(last_segment(parent)).suffix is Index.INNER
    )


def inner_indices(long_name: str) -> tuple[str, ...]:
    """Which file or slot an instance is, at each level."""
    split = map(split_index, long_name.split("::"))
    return tuple(index for kind, index in split if index is not None and kind_of(kind).suffix is Index.INNER)
