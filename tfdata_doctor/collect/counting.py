"""Count steps in a finished trace, for loops that run inside a graph, out of Python's sight."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

_GET_NEXT = ("IteratorGetNextOp::DoCompute", "IteratorGetNextAsOptionalOp::DoCompute")
_AUTOGRAPH_STEP = "ReduceIterator::Root"


class Activity(NamedTuple):
    steps: int
    first_event_s: float | None  # None: tf.data did nothing at all


def count_steps(xplane: Path) -> Activity:
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    counts: Counter[str] = Counter()
    starts = []
    for plane in XSpace.FromString(xplane.read_bytes()).planes:
        names = {key: meta.name for key, meta in plane.event_metadata.items() if "Iterator" in meta.name}
        for line in plane.lines if names else ():
            events = [event for event in line.events if event.metadata_id in names]
            counts.update(names[event.metadata_id] for event in events)
            starts += [line.timestamp_ns / 1e9 + event.offset_ps / 1e12 for event in events[:1]]
    steps = max(counts[_AUTOGRAPH_STEP], sum(counts[name] for name in _GET_NEXT))
    return Activity(steps, min(starts, default=None))
