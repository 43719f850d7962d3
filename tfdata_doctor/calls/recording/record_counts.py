"""How many records some files hold. TensorFlow does not know, and an endless pipeline never shows it."""

import statistics
import weakref
import zlib
from collections.abc import Iterable, Sequence

import tensorflow as tf

from tfdata_doctor.calls.live import stages
from tfdata_doctor.calls.recording import samples

NO_LONGER = ("map", "shuffle", "prefetch", "cache", "with_options", "view", "ignore_errors", "filter")
TEXT = tf.TensorSpec([], tf.string)
_FILES_WEIGHED = 8
_HEAD_BYTES = 2**17  # They inflate to a thousand times as much at most.

_by_reader: weakref.WeakKeyDictionary[stages.Dataset, int | None] = weakref.WeakKeyDictionary()


def by_weight(names: Sequence[bytes], records: Iterable[bytes]) -> int | None:
    """From the sizes of a few of the files, and of a few of their records."""
    some = names[:: len(names) // _FILES_WEIGHED + 1]
    try:
        file_bytes = statistics.fmean(tf.io.gfile.stat(name).length for name in some)
        if not file_bytes:
            return None  # A pipe has no size, and must not be read.
        file_bytes *= _inflation(tf.io.gfile.GFile(some[0], "rb").read(_HEAD_BYTES))
        return round(len(names) * file_bytes / statistics.fmean(len(record) + 1 for record in records))
    except (tf.errors.OpError, statistics.StatisticsError):  # They are no names, or their files are empty.
        return None


def _inflation(head: bytes) -> float:
    """1 unless it is the start of a GZIP or ZLIB file."""
    try:
        return len(zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(head)) / len(head) or 1.0
    except (zlib.error, ZeroDivisionError):
        return 1.0


def reaching(stage: stages.Dataset) -> int | None:
    """In one pass, were there no repeat, filter or shard."""
    if (reader := _origin(stage)) not in _by_reader:  # Each map of a chain asks, and the files may be remote.
        _by_reader[reader] = _read_by(reader)
    return _by_reader[reader]


def _read_by(reader: stages.Dataset) -> int | None:
    if stages.kind(reader) not in ("flat_map", "interleave") or reader.element_spec != TEXT:
        return None
    files = _origin(stages.inputs(reader)[0])
    if type(files).__name__ != "_TensorSliceDataset" or files.element_spec != TEXT:
        return None
    return by_weight(files._tensors[0].numpy(), (record.numpy() for (record,) in samples.real(reader)))


def _origin(stage: stages.Dataset) -> stages.Dataset:
    while stages.kind(stage) in (*NO_LONGER, "repeat", "shard"):
        (stage,) = stages.inputs(stage)
    return stage
