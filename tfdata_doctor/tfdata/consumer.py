"""Who reads a pipeline, and when they called it."""

from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.tfdata import names
from tfdata_doctor.tfdata.event_index import NONE, EventIndex, Is
from tfdata_doctor.tfdata.tree import StageTree
from tfdata_doctor.trace.table import Array


class Consumer(NamedTuple):
    entry: Stage  # the stage that it calls. Any above it are AutoGraph's, and run the model.
    calls: Spans  # in order
    fresh: Array  # for each call: is it the first on an iterator made during the capture?
    calls_per_step: int
    in_background: bool  # read by TensorFlow itself, as on a tf.data service worker
    element_bytes: int | None
    in_python: bool  # read by another pipeline's generator or Python function

    @property
    def epochs(self) -> Spans:
        """From each new iterator's first call to the next one's."""
        starts = self.calls.start[self.fresh | (np.arange(len(self.calls)) == 0)]
        return Spans(starts, np.append(starts[1:], self.calls.end.max(initial=0))[: len(starts)])


def find_consumer(index: EventIndex, tree: StageTree) -> Consumer:
    entry = _inside_autograph_loop(tree.root) or tree.root
    wrappers = index.rows(Is.CONSUMER_CALL)
    found = index.enclosing(entry.rows, wrappers) if entry is tree.root else np.full(len(entry.rows), NONE)
    wrapped = wrappers[found[found != NONE]]
    rows = entry.rows.copy()
    rows[found != NONE] = wrapped
    # One call may hold several root events: `get_single_element` asks twice.
    rows, first = np.unique(rows, return_index=True)
    order = np.argsort(index.events.start[rows], kind="stable")
    calls = index.spans(rows[order])
    sizes = [
        size for size in index.stats_of(np.unique(wrapped)).get("element_size", ()) if isinstance(size, float)
    ]
    return Consumer(
        entry,
        calls,
        _fresh(index, entry.rows[first][order], calls, tree.devices),
        tree.devices,
        not len(wrapped) and tree.root.long_name.startswith("Iterator::"),
        int(np.median(sizes)) if sizes else None,
        2 * int(np.count_nonzero(index.enclosing(rows, index.python_calls) != NONE)) > len(rows),
    )


def _inside_autograph_loop(root: Stage) -> Stage | None:
    """AutoGraph turns `for x in ds` into `ds.scan(body).take_while(…).reduce(…)`."""
    if not root.long_name.startswith(names.REDUCE):
        return None
    stage = root
    while len(stage.inputs) == 1:
        if stage.kind == "Scan":
            return stage.inputs[0]
        if stage.role not in (Role.WRAPPER, Role.PREFETCH) and stage.kind != "TakeWhile":
            break
        stage = stage.inputs[0]
    return None


def _fresh(index: EventIndex, rows: Array, calls: Spans, devices: int) -> Array:
    fresh = np.zeros(len(rows), bool)
    if not len(rows):
        return fresh
    ids = index.events.id[rows]
    fresh[np.unique(ids, return_index=True)[1]] = True
    fresh[:devices] = False
    # An iterator can take its predecessor's address, and so its id. But making one
    # leaves an event, and the next call in the process is its first.
    made = np.sort(index.events.end[index.rows(Is.NEW_ROOT)])
    every_call = np.sort(np.concatenate([index.events.start[index.rows(Is.CONSUMER_CALL)], calls.start]))
    following = np.searchsorted(every_call, made)
    first_calls = every_call[following[following < len(every_call)]]
    return np.asarray(fresh | np.isin(calls.start, first_calls))
