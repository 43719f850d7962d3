"""A stage's parameters, from the stats on its events and the collector's record of its call."""

import functools
import math
import re
import statistics

from tfdata_doctor.context import CallSite, Context
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.tfdata.event_index import MOST_STATS, EventIndex
from tfdata_doctor.tfdata.split_maps import labels_in

STATS_IN_ALL = 50_000  # for a pipeline; of thousands of stages, each is known from a few events
_RUNNING_TOTALS = ("passed", "filtered", "buffered_elements", "buffered_bytes_MB")
_NOT_SETTINGS = ("ram_usage_megabytes", "interleave_depth", "step_name")
_LIVE = (
    "parallelism",
    "buffer_limit",
    "max_batch_results",
    "num_tasks",
)  # -1 or "unavailable" under contention
_BITS = re.compile(r"[a-z]+(\d{1,3})")
_TYPE_BYTES = {"float": 4, "double": 8, "half": 2, "bool": 1}
_SHAPE = re.compile(r"\[((?:\d{1,12}(?:,\d{1,12}){0,15})?)\]")
_LARGEST = 2**53


def parameters(index: EventIndex, stages: list[Stage]) -> list[dict[str, Setting]]:
    most = min(MOST_STATS, STATS_IN_ALL // len(stages))
    return list(map(_settings, index.stats_of_each([stage.rows for stage in stages], most)))


def _settings(stats: dict[str, list[float | str]]) -> dict[str, Setting]:
    found: dict[str, Setting] = {}
    for key, values in sorted(stats.items()):
        if key in _NOT_SETTINGS:
            continue
        least = 0 if key in _LIVE else 1 - _LARGEST
        if numbers := [value for value in values if isinstance(value, float) and least <= value < _LARGEST]:
            number = max(numbers) if key in _RUNNING_TOTALS else sorted(numbers)[len(numbers) // 2]
            found[key] = int(number) if number.is_integer() else number
        elif texts := [value for value in values if isinstance(value, str) and value != "unavailable"]:
            text = statistics.mode(texts) if texts.count(texts[0]) < len(texts) else texts[0]
            found[key] = text == "true" if text in ("true", "false") else text
    return found


def parallelism(stage: Stage) -> int | None:
    """How many elements the stage works on at once. None if it has no parallel form."""
    if not stage.asynchronous:
        return 1 if stage.role in (Role.MAP, Role.INTERLEAVE) or stage.apis == ("batch",) else None
    if stage.role not in (Role.MAP, Role.BATCH, Role.FILTER, Role.INTERLEAVE):
        return None
    if stage.role is Role.INTERLEAVE:
        return stage.count("parallelism") or stage.count("cycle_length") or 1
    return stage.count("parallelism") or int(stage.function.calls.running().values.max(initial=1))


def element_bytes(parameters: dict[str, Setting]) -> int | None:
    """Known when every component has a full shape and a type of fixed size."""
    shapes, types = str(parameters.get("shapes", "")), str(parameters.get("types", ""))
    return _bytes_of(tuple(shapes.split()), tuple(types.split()), parameters.get("batch_size"))


@functools.lru_cache(maxsize=64, typed=True)  # The branches of a wide pipeline are alike.
def _bytes_of(shapes: tuple[str, ...], types: tuple[str, ...], batch_size: Setting | None) -> int | None:
    if not shapes or len(shapes) != len(types):
        return None
    size = 0
    for shape, name in zip(shapes, types, strict=True):
        if batch_size is not None:  # Only the last batch is smaller.
            shape = re.sub(r"^\[\?", f"[{batch_size}", shape)
        dimensions, bits = _SHAPE.fullmatch(shape), _BITS.fullmatch(name)
        width = _TYPE_BYTES.get(name) or (bits and int(bits[1]) // 8)
        if not dimensions or not width:
            return None
        size += width * math.prod(int(length) for length in dimensions[1].split(",") if length)
    return size if size < _LARGEST else None


def call_sites(stage: Stage, context: Context) -> tuple[CallSite, ...]:
    """The user's calls that made this stage: several if TensorFlow fused them."""
    found = []
    for label in labels_in(stage.dataset):
        named = [site for site in context.sites if site.label == label and site not in found]
        fitting = [site for site in named if site.api in stage.apis] or named
        # A name that the user gave twice may be either line. No line is better than the wrong one.
        if len({(site.file, site.line) for site in fitting if site.api == fitting[0].api}) == 1:
            found.append(fitting[0])
    # A reader or a generator is made inside its own FlatMap, and only that may carry the name.
    if not found and stage.parent and stage.inner and stage.parent.opens_files:
        return call_sites(stage.parent, context)
    return tuple(found)
