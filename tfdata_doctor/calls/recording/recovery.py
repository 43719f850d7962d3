"""Find the source lines of datasets that were built before we could name them.

TensorFlow keeps the Python stack of each op in a traced function, and that stack holds the user's call.
A serialized dataset pairs each function with the default name that its stage has in the trace.
So this works for stages that have a function: maps, filters, interleaves, readers and generators.
"""

import gc
from collections.abc import Iterable
from typing import Any

from tfdata_doctor import garbage, machine
from tfdata_doctor.calls.recording.callers import caller_of_traced
from tfdata_doctor.calls.recording.sites import SITE, Site, place_of
from tfdata_doctor.failures import only_warn

# Serializing copies a dataset's in-memory tensors a few times over.
_MAX_COPIED_BYTES = 256 * 2**20
RECOVERED = "_tfdata_doctor_recovered"


def live_datasets() -> list[Any]:
    from tensorflow.python.data.ops.dataset_ops import DatasetV2

    return instances_of(*_family(DatasetV2))


def instances_of(*kinds: type) -> list[Any]:
    with garbage.uncollected():  # Looking at a new tensor makes its `__dict__`.
        return [found for found in gc.get_referrers(*kinds) if type(found) in kinds]


def _family(kind: Any) -> list[Any]:
    return [kind, *(member for subclass in kind.__subclasses__() for member in _family(subclass))]


def recover_sites(pipelines: Iterable[Any]) -> list[Site]:
    from tfdata_doctor.calls.live import stages, traced

    found: dict[int, Any] = {}
    for pipeline in pipelines:
        with only_warn(None):  # A half-built dataset, or an unknown kind of subclass.
            found.update((id(stage), stage) for stage in stages.walk(stages.unwrap(pipeline)))
    # Longest first: one serialization then serves all the stages before it.
    for stage in reversed(found.values()):
        if _is_unseen(stage) and traced.of(stage):
            vars(stage)[RECOVERED] = None
            with only_warn(None):  # Not every dataset can be serialized.
                _recover(stages.walk(stage))
    return [site for stage in found.values() if (site := vars(stage).get(RECOVERED))]


def _is_unseen(stage: Any) -> bool:
    return (
        RECOVERED not in vars(stage)
        and not vars(stage).get(SITE)
        and hasattr(vars(stage).get("_variant_tensor_attr"), "numpy")
    )


def _recover(stages: list[Any]) -> None:
    from tfdata_doctor.calls.live import rebuild, traced

    if sum(map(_tensor_bytes, stages)) > min(_MAX_COPIED_BYTES, machine.memory().available_bytes // 10):
        return
    labels = _labels_by_function(rebuild.serialised(stages[-1]._variant_tensor))
    for stage in stages:
        if stage is stages[-1] or (_is_unseen(stage) and traced.of(stage)):
            function = traced.of(stage)[0].function
            place = place_of(caller_of_traced(function), traced.name(stage))
            label = labels.get(function.name.decode())
            site = vars(stage)[RECOVERED] = place.labelled(label) if label and place else None
            if site:
                site.describe(stage)


def _tensor_bytes(stage: Any) -> int:
    return sum(tensor.shape.num_elements() * tensor.dtype.size for tensor in vars(stage).get("_tensors", ()))


def _labels_by_function(graph: Any) -> dict[str, str]:
    from tensorflow.core.framework.dataset_metadata_pb2 import Metadata

    return {
        attribute.func.name: Metadata.FromString(node.attr["metadata"].s).name.decode()
        for node in graph.node
        if "metadata" in node.attr
        for attribute in node.attr.values()
        if attribute.func.name
    }
