"""Fill a dataset's caches before its loop is timed. A part of a large one, repeated, stands in for it."""

import os
import tempfile
import time
import weakref
from typing import Any

from tfdata_doctor import machine
from tfdata_doctor.calls import safety
from tfdata_doctor.calls.live import reading, rebuild, stages
from tfdata_doctor.calls.live.elements import size_in_bytes
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.calls.recording.sites import SITE
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.rules.catalog.cache import USABLE_MEMORY
from tfdata_doctor.trials.script.lengths import likely_length
from tfdata_doctor.trials.script.pace import Fill
from tfdata_doctor.trials.stand_ins import is_on_disk

_FILL_S, _UNCOUNTED_FILL_S = 1.5, 10.0  # Only its end tells the size of a cache whose length is unknown.
_FEW_READS = 4000  # Python takes longer over a small element than the pipeline does.
_ANY_LENGTH = 10**9

_fills: weakref.WeakKeyDictionary[Dataset, Fill] = weakref.WeakKeyDictionary()
_stand_ins: weakref.WeakKeyDictionary[Dataset, Dataset] = weakref.WeakKeyDictionary()


def fill(read: Dataset) -> list[Fill]:
    """Of each cache that the job would complete by reading this."""
    root = stages.unwrap(read)
    caches = [one for one in stages.walk(root) if stages.kind(one) == "cache"]
    for cache in (one for one in caches if one not in _fills and not is_on_disk(one)):
        graph = reading.graph_of(root).graph
        call = graph.calls[reading.label(cache)]
        if not graph.is_endless(call) and safety.is_read_to_its_end(graph, call):
            _fills[cache] = _filled(cache, root.options())
    return [_fills[one] for one in caches if one in _fills]


def with_full_caches(data: Dataset) -> Dataset:
    """`data` itself, unless a cache of it has a stand-in."""

    def visit(stage: Dataset, inputs: list[Dataset]) -> Dataset | None:
        if stage in _stand_ins or all(a is b for a, b in zip(inputs, stages.inputs(stage), strict=False)):
            return _stand_ins.get(stage)
        site = vars(stage).get(SITE)  # The trace must still name the user's line.
        return rebuild.rebuild(stage, inputs, name=site and site.call.label)

    if not _stand_ins:
        return data
    root = stages.unwrap(data)
    fed = rebuild.transform(root, visit, lambda stage: stage in _stand_ins or stages.is_sealed(stage))
    if fed is root:
        return data
    vars(fed)["_original_dataset"] = data  # Faults in the data are looked for in that.
    return fed


def _filled(cache: Dataset, options: Any) -> Fill:
    (source,), on_disk = stages.inputs(cache), bool(cache._filename.numpy())
    length, room = likely_length(cache), round(USABLE_MEMORY * machine.memory().available_bytes)
    length = None if length == ENDLESS else length
    stride = 1 + min((length or 0) // _FEW_READS, 15)
    source = with_full_caches(source)
    whole = cache if source is stages.inputs(cache)[0] else source
    deadline = time.perf_counter() + (_FILL_S if length else _UNCOUNTED_FILL_S)
    times, size, is_complete = [], 0, whole is cache
    for element in rebuild.with_options(whole.shard(stride, 0), options):
        times.append(time.perf_counter())
        size += stride * size_in_bytes(element)
        if len(times) > 1 and (times[-1] > deadline or size > room / 2):
            is_complete = False
            break
    count, seconds = stride * len(times), times[-1] - times[0] if times else 0.0
    if is_complete or not count:
        return Fill(seconds, size, None if on_disk else room)
    scale = max((length or 0) / count, 1)
    found = Fill(seconds * scale, round(size * scale), None if on_disk else room, count, bool(length))
    if found.fits:
        site, file = vars(cache).get(SITE), os.path.join(tempfile.mkdtemp(), "part") if on_disk else ""
        part = source.take(max(count // 2, 1)).cache(file, name=site and site.call.label)
        for _ in rebuild.with_options(part.shard(stride, 0), options):
            pass
        _stand_ins[cache] = part.repeat().take(length or _ANY_LENGTH)
    return found
