"""How many batches a pass over some data has, worked out without reading all of it."""

import itertools
import math
import statistics
from typing import Any

import tensorflow as tf

from tfdata_doctor.calls.live import rebuild, stages
from tfdata_doctor.calls.live.stages import UNKNOWN, Dataset
from tfdata_doctor.ops import ENDLESS

_NO_LONGER = ("map", "shuffle", "prefetch", "cache", "with_options", "view", "ignore_errors", "filter")
_FILES_WEIGHED, _RECORDS_WEIGHED, _MOST_FILES = 8, 64, 10_000
_COMPRESSED = (b"\x1f\x8b", b"\x78\x9c", b"\x78\x01", b"\x78\xda")


def stated_length(data: Any) -> int | None:
    if hasattr(data, "on_epoch_end"):  # a PyDataset or a Sequence
        return (data.num_batches or ENDLESS) if hasattr(data, "num_batches") else len(data)
    stated: Any = getattr(data, "cardinality", UNKNOWN)  # A distributed dataset has it as a property.
    count = int(stated() if callable(stated) else stated)
    return None if count == UNKNOWN else count


def likely_length(data: Any) -> int | None:
    """Records are counted by the size of their files. A filter is taken to keep them all."""
    if (count := stated_length(data)) is not None or not isinstance(data, tf.data.Dataset):
        return count
    stage = stages.unwrap(data)
    kind, inputs = stages.kind(stage), stages.inputs(stage)
    if kind in ("flat_map", "interleave"):
        return _records(stage, inputs[0])
    if (below := likely_length(inputs[0]) if len(inputs) == 1 else None) in (None, ENDLESS):
        return below if kind != "take" else int(stage._count)
    assert below is not None
    if kind in ("batch", "padded_batch"):
        return math.ceil(below / int(stage._batch_size))
    if kind in ("take", "skip", "repeat"):
        count = int(stage._count)
        return {"take": min(below, count), "skip": max(below - count, 1), "repeat": below * count}[kind]
    return below if kind in _NO_LONGER else None


def _records(reader: Dataset, files: Dataset) -> int | None:
    if not reader.element_spec == files.element_spec == tf.TensorSpec([], tf.string):
        return None
    names = list(rebuild.detach(files).take(_MOST_FILES).as_numpy_iterator())
    some = names[:: len(names) // _FILES_WEIGHED + 1]
    try:
        if len(names) in (0, _MOST_FILES) or tf.io.gfile.GFile(some[0], "rb").read(2) in _COMPRESSED:
            return None
        file_bytes = statistics.fmean(tf.io.gfile.stat(name).length for name in some)
        records = itertools.islice(rebuild.detach(reader).as_numpy_iterator(), _RECORDS_WEIGHED)
        return round(len(names) * file_bytes / statistics.fmean(len(record) + 1 for record in records))
    except (tf.errors.OpError, statistics.StatisticsError):  # They are no names, or their files are empty.
        return None
