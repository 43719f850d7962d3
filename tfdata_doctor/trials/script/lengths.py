"""How many batches a pass over some data has, worked out without reading all of it."""

import itertools
import math
from typing import Any

import tensorflow as tf

from tfdata_doctor.calls.live import rebuild, stages
from tfdata_doctor.calls.live.stages import UNKNOWN, Dataset
from tfdata_doctor.calls.recording.record_counts import NO_LONGER, TEXT, by_weight
from tfdata_doctor.ops import ENDLESS

_RECORDS_WEIGHED, _MOST_FILES = 64, 10_000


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
    return below if kind in NO_LONGER else None


def _records(reader: Dataset, files: Dataset) -> int | None:
    if not reader.element_spec == files.element_spec == TEXT:
        return None
    names = list(rebuild.detach(files).take(_MOST_FILES).as_numpy_iterator())
    records = itertools.islice(rebuild.detach(reader).as_numpy_iterator(), _RECORDS_WEIGHED)
    return by_weight(names, records) if len(names) < _MOST_FILES else None
