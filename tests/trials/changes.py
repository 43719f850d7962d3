"""Make a rule's fix on a live dataset, as `tune` does once a profile has called for it."""

from tests.edits.scripts import root_of, stages_of
from tfdata_doctor.calls.live import reading, stages
from tfdata_doctor.context import Context
from tfdata_doctor.rules.cache_fixes import AddCache
from tfdata_doctor.rules.catalog.add_prefetch import AddPrefetch
from tfdata_doctor.rules.catalog.outer_parallelism import RunCopies
from tfdata_doctor.rules.catalog.relax_order import Unorder
from tfdata_doctor.rules.catalog.vectorize_map import Vectorize
from tfdata_doctor.rules.patcher import Patcher
from tfdata_doctor.rules.threads import Parallelize, ReadAtOnce
from tfdata_doctor.trials.proposals import Proposer
from tfdata_doctor.trials.stand_ins import Trials


def change(root, dataset, fix, seconds=60, memory_bytes=10**8):
    """`fix` is given the stage of `dataset`."""
    live = reading.graph_of(stages.unwrap(root))
    by_label = stages_of((call, call.reads) for call in live.graph)
    for call in live.graph:
        by_label[call.key].parameters["cycle_length"] = call.cycle_length
        by_label[call.key].parallelism = stages.parallel_calls(live.datasets[call.key])
    patcher = Patcher(root_of(by_label), Context(), live=live.graph)
    stage = by_label[reading.label(stages.unwrap(dataset))]
    return Proposer(live, Trials(), seconds, memory_bytes).rewrite(patcher, fix(stage))


def parallel(root, dataset, calls, pool=0):
    return change(root, dataset, lambda stage: Parallelize(stage, calls, pool))


def read_at_once(root, dataset, width=None):
    return change(root, dataset, lambda stage: ReadAtOnce(stage, stage, width or stage.count("cycle_length")))


def unordered(root, dataset):
    return change(root, dataset, Unorder)


def final_prefetch(root):
    return change(root, root, AddPrefetch)


def cache_after(root, dataset, **limits):
    return change(root, dataset, AddCache, **limits)


def vectorize(root, dataset):
    return change(root, dataset, Vectorize)


def copies(root, dataset, count):
    return change(root, dataset, lambda stage: RunCopies(stage, count))
