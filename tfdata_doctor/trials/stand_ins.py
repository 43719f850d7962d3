"""Copies of a dataset to run in its place, so that measuring leaves no mark on it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops

from tfdata_doctor.calls.live import effects, rebuild, stages
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.calls.live.elements import size_in_bytes
from tfdata_doctor.calls.live.reading import call_of, label
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused

# A shuffle costs the same per element whatever its size, but a large one takes long to fill.
_SHUFFLE_BUFFER = 32
_PART_S = 1.0
_WEIGH_EVERY = 16
_DUMMIES = {
    "CacheDatasetV2": "DummyMemoryCache",
    "GlobalShuffleDataset": "DummySeedGenerator",
    "RandomDatasetV2": "DummySeedGenerator",
    "ShuffleAndRepeatDatasetV2": "DummySeedGenerator",
    "ShuffleDatasetV3": "DummySeedGenerator",
}


@dataclass(frozen=True)
class Filled:
    """A cache that was filled for as long as time and memory allowed."""

    dataset: Dataset
    elements: int
    size_in_bytes: int
    complete: bool


class Trials:
    """Makes the copies, and holds the filled caches that they share."""

    def __init__(self) -> None:
        self._warm: dict[int, Dataset] = {}

    def copy(self, root: Dataset) -> Dataset:
        """`root` with its own shuffles and variables, and with labels that a trace will show."""
        stand_ins = _stand_ins(root)

        def visit(stage: Dataset, inputs: list[Dataset]) -> Dataset | None:
            kind, arguments = stages.kind(stage), dict[str, Any](name=label(stage))
            if self._is_warm(stage):
                return self._warm[stages.key(stage)]
            if stages.is_sealed(stage):
                return _sealed_copy(stage)
            if kind == "source" or (kind == "random" and not stages.reshuffles(stage)):
                return None
            if kind == "cache" and not is_on_disk(stage):
                return inputs[0]  # Too large to fill, so this is the first epoch.
            if kind == "shuffle" and not 0 < int(stage._buffer_size) <= _SHUFFLE_BUFFER:
                arguments["buffer_size"] = _SHUFFLE_BUFFER
            return rebuild.rebuild(stage, inputs, stand_ins=stand_ins, **arguments)

        return rebuild.transform(root, visit, lambda s: stages.is_sealed(s) or self._is_warm(s))

    def _is_warm(self, stage: Dataset) -> bool:
        return stages.key(stage) in self._warm

    def fill(self, root: Dataset, cache: Dataset, seconds: float, memory_bytes: int) -> Filled:
        """Fill a copy of `cache`, a stage of `root`. If its length is known, a part will do."""
        is_known = stages.cardinality(cache) >= 0
        deadline = time.perf_counter() + (min(seconds, _PART_S) if is_known else seconds)
        source = self.copy(stages.inputs(cache)[0])
        return _fill(source, root, label(cache), lambda _, size: size > memory_bytes or _is_past(deadline))

    def sample(self, root: Dataset, stage: Dataset, most: int, seconds: float, at_least: int) -> Dataset:
        """The first elements of `stage`, the same on every pass."""
        deadline = time.perf_counter() + seconds
        source = self.copy(stage).take(most)
        return _fill(source, root, None, lambda count, _: count >= at_least and _is_past(deadline)).dataset

    def keep_warm(self, cache: Dataset, filled: Filled) -> None:
        """From now on copies read `filled`, repeated to full length if it is a part, in place of `cache`."""
        whole = filled.dataset if filled.complete else filled.dataset.repeat().take(stages.cardinality(cache))
        self._warm[stages.key(cache)] = whole

    def forget_all_but(self, *roots: Dataset) -> None:
        in_use = {stages.key(stage) for root in roots for stage in stages.walk(root)}
        self._warm = {key: dataset for key, dataset in self._warm.items() if key in in_use}


def _is_past(deadline: float) -> bool:
    return time.perf_counter() > deadline


def _fill(source: Dataset, root: Dataset, name: str | None, enough: Callable[[int, int], bool]) -> Filled:
    """Cache `source` until it ends, or there are `enough` elements or bytes."""
    going = tf.Variable(True)
    # TensorFlow drops a cache that is left early, so end its input instead.
    cached = source.take_while(lambda *_: going.read_value()).cache(name=name)
    elements = size = latest_size = 0
    complete = True
    for element in rebuild.with_options(cached, root.options()):
        if elements < _WEIGH_EVERY or elements % _WEIGH_EVERY == 0:
            latest_size = size_in_bytes(element)
        elements, size = elements + 1, size + latest_size
        if complete and enough(elements, size):
            complete = False
            going.assign(False)
    return Filled(cached, elements, size, complete)


def is_on_disk(cache: Dataset) -> bool:
    """Whether this is a complete file cache, which is only ever read."""
    path = cache._filename.numpy()
    return bool(path) and bool(tf.io.gfile.exists(path + b".index"))


def _stand_ins(root: Dataset) -> rebuild.StandIns:
    found: dict[int, Any] = {}
    for stage in stages.walk(root, stages.is_sealed):
        if Effect.UPDATES_VARIABLE in effects.of(stage):
            for handle in effects.captured(stage, tf.resource):
                found.setdefault(id(handle), _variable_copy(handle))
        for variant in effects.captured(stage, tf.variant):
            graph = rebuild.serialised(variant)
            if graph is not None:
                found[id(variant)] = _load(stage, graph)
    return found


def _variable_copy(handle: Any) -> Any:
    described = getattr(handle, "_handle_data", None)
    if described is None or not described.shape_and_type:
        return handle  # a table
    with tf.device(handle.device):
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=described.shape_and_type[0].dtype)
        return tf.Variable(value).handle


def _sealed_copy(stage: Dataset) -> Dataset:
    if not any(map(_may_hold_state, stages.walk(stage))):
        return stage
    graph = rebuild.serialised(stage._variant_tensor)
    if graph is None:
        raise Refused(f"{call_of(stage).name} cannot be copied, and running it could change it")
    return dataset_ops._VariantDataset(_load(stage, graph), stage.element_spec)


def _may_hold_state(stage: Dataset) -> bool:
    kind = stages.kind(stage)
    return (
        kind == "cache"
        or (kind == "opaque" and (not stages.inputs(stage) or hasattr(stage, "_seed")))
        or (stages.reshuffles(stage) and stages.is_seeded(stage))
        or Effect.UPDATES_VARIABLE in effects.of(stage)
        or bool(effects.captured(stage, tf.variant))
    )


def _load(stage: Dataset, graph: Any) -> Any:
    if Effect.WRITES_DATA in effects.of_graph(graph):
        raise Refused(f"{call_of(stage).name} {Effect.WRITES_DATA.value}, and trial runs would do so too")
    # The graph refers to the original's seed generators and caches. A dummy asks for a new one.
    for node in list(graph.node):
        if node.op in _DUMMIES:
            node.input[-1] = graph.node.add(name=f"{node.name}_dummy", op=_DUMMIES[node.op]).name
    return tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
