"""Give stages back the names that `enable_op_determinism()` took from them.

It splits a map with a stateful function into a sequential map and a parallel rest, fused with a batch or
not, and gives both default names. The collector's record of what reads what says which calls they were.
"""

import re
from collections.abc import Sequence

from tfdata_doctor.context import CallSite
from tfdata_doctor.pipeline.stage import Stage

_DEFAULT_NAME = re.compile(r"(Map|ParallelMap|MapAndBatch|Batch)Dataset(V\d)?:\d+")


def labels_in(name: str | None) -> list[str]:
    """`fused(a,b)` holds two."""
    return re.findall(r"[^(),]+(?=[),]|$)", name or "")


def restore_names(stages: Sequence[Stage], sites: Sequence[CallSite]) -> None:
    inputs = {site.label: site.inputs for site in sites}
    lost = [s for s in stages if _DEFAULT_NAME.fullmatch(s.dataset or "") and s.dataset not in inputs]
    for stage in reversed(lost):  # Inputs first.
        labels = labels_in(stage.inputs[0].dataset)[-1:] if len(stage.inputs) == 1 else []
        if not labels or labels[0] not in inputs:
            continue
        is_rest = stage.asynchronous and stage.inputs[0] in lost and not stage.inputs[0].asynchronous
        # Another pipeline may read the same input, so keep to what the next named stage is made of.
        upstream = next((found for up in stage.above() if (found := _upstream(up.dataset, inputs))), inputs)
        for api in stage.apis[is_rest:]:
            readers = [s for s in sites if s.api == api and labels[-1] in s.inputs and s.label in upstream]
            if len({(site.file, site.line) for site in readers}) != 1:
                break
            labels.append(readers[0].label)
        stage.dataset = ",".join(labels[not is_rest :]) or stage.dataset


def _upstream(name: str | None, inputs: dict[str, tuple[str, ...]]) -> set[str]:
    found: set[str] = set()
    pending = labels_in(name)
    while pending:
        if (label := pending.pop()) in inputs and label not in found:
            found.add(label)
            pending += inputs[label]
    return found
