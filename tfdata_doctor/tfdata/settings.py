"""A stage's parameters, from the stats on its events and the collector's record of its call."""

import math
import re
from collections import Counter

from tfdata_doctor.context import CallSite, Context
from tfdata_doctor.result import Setting
from tfdata_doctor.tfdata.events import EventIndex
from tfdata_doctor.tfdata.functions import Function
from tfdata_doctor.tfdata.kinds import Role
from tfdata_doctor.tfdata.tree import Node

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


def parameters(index: EventIndex, node: Node) -> dict[str, Setting]:
    found: dict[str, Setting] = {}
    for key, values in sorted(index.stats_of(node.rows).items()):
        numbers = [value for value in values if isinstance(value, float) and abs(value) < _LARGEST]
        numbers = [number for number in numbers if number >= 0 or key not in _LIVE]
        texts = [value for value in values if isinstance(value, str) and value != "unavailable"]
        if key in _NOT_SETTINGS:
            continue
        if numbers:
            number = max(numbers) if key in _RUNNING_TOTALS else sorted(numbers)[len(numbers) // 2]
            found[key] = int(number) if number.is_integer() else number
        elif texts:
            text = Counter(texts).most_common(1)[0][0]
            found[key] = text == "true" if text in ("true", "false") else text
    return found


def count(parameters: dict[str, Setting], key: str) -> int | None:
    """A parameter that is a positive whole number."""
    value = parameters.get(key)
    return value if type(value) is int and value > 0 else None


def parallelism(node: Node, parameters: dict[str, Setting], function: Function) -> int | None:
    """How many elements the stage works on at once. None if it has no parallel form."""
    if not node.asynchronous:
        return 1 if node.role in (Role.MAP, Role.INTERLEAVE) or node.kind.calls == ("batch",) else None
    if node.role not in (Role.MAP, Role.BATCH, Role.FILTER, Role.INTERLEAVE):
        return None
    if node.role is Role.INTERLEAVE:
        return count(parameters, "parallelism") or count(parameters, "cycle_length") or 1
    return count(parameters, "parallelism") or int(function.calls.running().values.max(initial=1))


def element_bytes(parameters: dict[str, Setting]) -> int | None:
    """Known when every component has a full shape and a type of fixed size."""
    shapes, types = str(parameters.get("shapes", "")).split(), str(parameters.get("types", "")).split()
    if not shapes or len(shapes) != len(types):
        return None
    size = 0
    for shape, name in zip(shapes, types, strict=True):
        if "batch_size" in parameters:  # Only the last batch is smaller.
            shape = re.sub(r"^\[\?", f"[{parameters['batch_size']}", shape)
        dimensions, bits = _SHAPE.fullmatch(shape), _BITS.fullmatch(name)
        width = _TYPE_BYTES.get(name) or (bits and int(bits[1]) // 8)
        if not dimensions or not width:
            return None
        size += width * math.prod(int(length) for length in dimensions[1].split(",") if length)
    return size if size < _LARGEST else None


def call_sites(node: Node, context: Context) -> tuple[CallSite, ...]:
    """The user's calls that made this stage: several if TensorFlow fused them."""
    found = []
    for label in re.findall(r"[^(),]+(?=[),]|$)", node.dataset or ""):
        named = [site for site in context.sites if site.label == label and site not in found]
        fitting = [site for site in named if site.api in node.kind.calls] or named
        # A name that the user gave twice may be either line. No line is better than the wrong one.
        if len({(site.file, site.line) for site in fitting if site.api == fitting[0].api}) == 1:
            found.append(fitting[0])
    # A reader or a generator is made inside its own FlatMap, and only that may carry the name.
    if not found and node.parent and node.is_inner and node.parent.is_reader_loop:
        return call_sites(node.parent, context)
    return tuple(found)
