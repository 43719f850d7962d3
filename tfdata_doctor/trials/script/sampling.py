"""In a trial run, read a loop's data as its training would, and note what a sample cannot show."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.util import structure

from tfdata_doctor.calls.live import effects, facts, stages
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.calls.live.elements import arrays, first_elements, same_elements
from tfdata_doctor.trials.script import fingerprint

_PROBED_ELEMENTS = 256
_KEEP_PADDING = ("prefetch", "repeat", "take", "cache", "shuffle", "with_options", "assert_cardinality")


def sample_of(data: Any, length: int | None, seconds: float, steps: int | None = None) -> fingerprint.Sample:
    """`steps` is where Keras cuts a pass short."""
    if hasattr(data, "use_multiprocessing"):
        return fingerprint.take(_KerasPasses(data, steps), arrays, length, seconds)
    sample = fingerprint.take(data, arrays, length, seconds)
    inner = getattr(data, "_original_dataset", data)  # of a distributed one
    if not isinstance(inner, tf.data.Dataset):
        return sample
    root = stages.unwrap(inner)
    caches = (stage for stage in stages.walk(root) if stages.kind(stage) == "cache")
    cached = {id(stage): stage for cache in caches for stage in stages.walk(cache)}
    return sample._replace(
        random=any(map(facts.draws_random_numbers, stages.walk(root))),
        frozen_stages=sum(_varies(stage, max(seconds, 0.5)) for stage in cached.values()),
        padding=_padding(root),
    )


class _KerasPasses:
    """A PyDataset's own iterator ignores `workers`, and the calls at an epoch's start and end."""

    def __init__(self, data: Any, steps: int | None) -> None:
        from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

        self._adapter, self._steps = PyDatasetAdapter(data), steps

    def __iter__(self) -> Iterator[Any]:
        getattr(self._adapter, "on_epoch_begin", bool)()  # Early versions of Keras 3 lack it.
        try:
            yield from itertools.islice(self._adapter.get_numpy_iterator(), self._steps)
        finally:
            self._adapter.on_epoch_end()


def _varies(stage: Any, seconds: float) -> bool:
    """Whether this stage gives other elements when it is read again, wherever its randomness comes from."""
    if facts.draws_random_numbers(stage):
        return True
    if Effect.PYTHON not in effects.of(stage):
        return False
    if stages.kind(stage) != "map":
        return not same_elements(stage, stage, _PROBED_ELEMENTS, seconds)
    # Both readings get the same inputs, so a shuffle before the map does not count.
    (source,), (wrapper,) = stages.inputs(stage), stage._functions()
    given, again = itertools.tee(first_elements(source, _PROBED_ELEMENTS, math.inf))

    def result(element: Any) -> Any:
        try:
            return wrapper.function(*structure.to_tensor_list(source.element_spec, element))
        except tf.errors.OpError:  # A later stage may ignore errors.
            return ()

    return not same_elements(map(result, given), map(result, again), _PROBED_ELEMENTS, seconds)


def _padding(stage: Any) -> list[Any]:
    while stages.kind(stage) in _KEEP_PADDING:
        (stage,) = stages.inputs(stage)
    return arrays(stage._padding_values) if stages.kind(stage) == "padded_batch" else []
