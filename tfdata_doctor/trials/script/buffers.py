"""Keep a trial from waiting for a large cache or shuffle. A part of it stands in, and tells its size."""

import math
import os
import tempfile
import time
import weakref
from typing import Any, NamedTuple

import tensorflow as tf

from tfdata_doctor import machine
from tfdata_doctor.calls import passes
from tfdata_doctor.calls.live import distributed, effects, reading, rebuild, stages
from tfdata_doctor.calls.live.elements import size_in_bytes
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.calls.recording.sites import SITE
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.thresholds import USABLE_MEMORY
from tfdata_doctor.trials.script.lengths import likely_length
from tfdata_doctor.trials.script.pace import Fill, RealPass
from tfdata_doctor.trials.stand_ins import is_on_disk

_FILL_S, _UNCOUNTED_FILL_S = 1.5, 10.0  # Only its end tells the size of a cache whose length is unknown.
_FEW_READS = 4000  # Python takes longer over a small element than the pipeline does.
_ANY_LENGTH = 10**9

_stand_ins: weakref.WeakKeyDictionary[Dataset, Dataset] = weakref.WeakKeyDictionary()
_fills: weakref.WeakKeyDictionary[Dataset, Fill] = weakref.WeakKeyDictionary()
_shuffles: weakref.WeakKeyDictionary[Dataset, RealPass] = weakref.WeakKeyDictionary()


def prepare(read: Dataset) -> tuple[tuple[Fill, ...], RealPass]:
    """Fill the caches that the job would complete by reading this, and shrink any slow shuffle."""
    root = stages.unwrap(read)
    for stage in stages.walk(root):
        if stages.kind(stage) == "cache" and stage not in _fills and not is_on_disk(stage):
            graph = reading.graph_of(root).graph
            call = graph.calls[reading.label(stage)]
            if not graph.is_endless(call) and passes.is_read_to_its_end(graph, call):
                _fills[stage] = _filled(stage, root.options())
        elif effects.has_table(stage) and stage not in _fills:
            _fills[stage] = _filled_by_element(stage, root.options())
        elif stages.kind(stage) == "shuffle" and stage not in _shuffles and stages.reshuffles(stage):
            _shuffles[stage] = _shrunk(stage, root.options())
    shuffles = (_shuffles.get(one, RealPass()) for one in stages.walk(root, _fills.__contains__))
    fills = (_fills[one] for one in stages.walk(root) if one in _fills)
    return tuple(fills), max(shuffles, key=lambda one: one.more_start_s)


def with_stand_ins(data: Any) -> Any:
    """`data` itself, if it needs none."""
    if not isinstance(inner := distributed.original(data), tf.data.Dataset):
        return data

    def is_ready(stage: Dataset) -> bool:
        return stage in _stand_ins or stage in _fills or stages.is_sealed(stage)

    def visit(stage: Dataset, inputs: list[Dataset]) -> Dataset | None:
        is_same = all(new is old for new, old in zip(inputs, stages.inputs(stage), strict=False))
        return _stand_ins.get(stage) if is_same else rebuild.rebuild(stage, inputs, name=_label(stage))

    root = stages.unwrap(inner)
    if not _stand_ins or (fed := rebuild.transform(root, visit, is_ready)) is root:
        return data
    fed._original_dataset = inner  # Faults in the data are looked for in that.
    return distributed.like(data, fed)


def _label(stage: Dataset) -> str | None:
    """The trace must still name the user's line."""
    return site.call.label if (site := vars(stage).get(SITE)) else None


class _Reading(NamedTuple):
    elements: int
    size: int
    seconds: float
    has_ended: bool

    def of_all(self, length: int, room: int | None) -> Fill:
        """What a cache of that many elements would take. With 0, only this part is known."""
        scale = max(length / max(self.elements, 1), 1)
        return Fill(self.seconds * scale, round(self.size * scale), room, self.elements, bool(length))


def _read(data: Dataset, options: Any, length: int, seconds: float, most_bytes: float = math.inf) -> _Reading:
    stride, times, size = 1 + min(length // _FEW_READS, 15), list[float](), 0
    for element in rebuild.with_options(data.shard(stride, 0), options):
        times.append(time.perf_counter())
        size += stride * size_in_bytes(element)
        if len(times) > 2 and (times[-1] - times[0] > seconds or size > most_bytes):
            return _Reading(stride * len(times), size, times[-1] - times[0], has_ended=False)
    return _Reading(stride * len(times), size, times[-1] - times[0] if times else 0.0, has_ended=True)


def _filled(cache: Dataset, options: Any) -> Fill:
    (real,), on_disk = stages.inputs(cache), bool(cache._filename.numpy())
    length = max(likely_length(cache) or 0, 0)
    room, source = round(USABLE_MEMORY * machine.memory().available_bytes), with_stand_ins(real)
    seconds = _FILL_S if length else _UNCOUNTED_FILL_S
    seen = _read(cache if source is real else source, options, length, seconds, room / 2)
    if seen.has_ended and source is real:
        return Fill(seen.seconds, seen.size, None if on_disk else room)
    length = seen.elements if seen.has_ended else length
    found = seen.of_all(length, None if on_disk else room)
    if found.fits:
        file = os.path.join(tempfile.mkdtemp(), "part") if on_disk else ""
        part = source.take(seen.elements // 2 + 1).cache(file, name=_label(cache))
        _read(part, options, length, math.inf)
        _stand_ins[cache] = part.repeat().take(length or _ANY_LENGTH)
    return found


def _filled_by_element(mapping: Dataset, options: Any) -> Fill:
    """Its input goes on running once it is full, so that stays in the stand-in."""
    (real,) = stages.inputs(mapping)
    once = rebuild.transform(real, lambda one, inputs: inputs[0] if stages.kind(one) == "repeat" else None)
    is_map = stages.kind(mapping) == "map"  # Otherwise its elements do not count those of its input.
    length = max(likely_length(once) or 0, 0) if is_map else 0
    room = round(USABLE_MEMORY * machine.memory().available_bytes)
    source, seconds = with_stand_ins(once), _FILL_S if length else _UNCOUNTED_FILL_S
    seen = _read(rebuild.rebuild(mapping, [source]), options, length, seconds, room / 2)
    if seen.has_ended:
        return Fill(seen.seconds, seen.size, room)
    held = source.take(seen.elements // 2 + 1 if is_map else 1).cache()
    _read(rebuild.rebuild(mapping, [held]), options, length, math.inf)
    known = tf.data.Dataset.zip((with_stand_ins(real), held.repeat())).map(lambda _, element: element)
    _stand_ins[mapping] = rebuild.rebuild(mapping, [known], name=_label(mapping))
    return seen.of_all(length, room)


def _shrunk(shuffle: Dataset, options: Any) -> RealPass:
    (real,), wanted = stages.inputs(shuffle), int(shuffle._buffer_size)
    length = likely_length(real)
    length = _ANY_LENGTH if length in (None, ENDLESS) else length or 0
    held, source = min(wanted, length) if wanted > 0 else length, with_stand_ins(real)
    seen = _read(source.take(held), options, held, _FILL_S / 2)
    whole_s = seen.seconds * held / max(seen.elements, 1)
    if seen.has_ended or whole_s < 2 * _FILL_S:
        return RealPass()
    _stand_ins[shuffle] = rebuild.rebuild(shuffle, [source], buffer_size=seen.elements, name=_label(shuffle))
    return RealPass(more_start_s=whole_s - seen.seconds, drained=held / length, share=seen.elements / held)
