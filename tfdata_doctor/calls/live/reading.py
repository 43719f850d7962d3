"""Read a built dataset as a graph of calls."""

import inspect
import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfdata_doctor.calls.graph import Call, Graph, Use
from tfdata_doctor.calls.live import facts, rebuild, stages, traced
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.calls.profiled import written_arguments
from tfdata_doctor.calls.recording.callers import caller_of_traced
from tfdata_doctor.calls.recording.sites import place_of
from tfdata_doctor.calls.signatures import positions
from tfdata_doctor.ops import AUTOTUNE
from tfdata_doctor.result import Setting

# A guess at a function could run and give other data. This fails until the user's own is put in.
UNKNOWN = "..."
_READERS = ("TextLineDataset", "FixedLengthRecordDataset", "TFRecordDataset")
_SOURCES = {
    "_RangeDataset": "range",
    "_TensorDataset": "from_tensors",
    "_TensorSliceDataset": "from_tensor_slices",
}
_DEFAULTS = {"drop_remainder": False, "block_length": 1, "stride": 1, "cycle_length": AUTOTUNE}
_NO_NUMBERS = ("filename", "seed", "padded_shapes", "padding_values")
_ONCE_PER_CALL = {"random", "seeded", "updates_variable", "other", "hidden"}

_written: dict[int, dict[str, str] | None] = {}  # by stage key


class LiveGraph(NamedTuple):
    graph: Graph
    datasets: dict[str, Dataset]  # by the key of each call
    root: Call


def label(stage: Dataset) -> str:
    """The key of its call, and its name in a trial's trace."""
    return f"tuning_{stages.key(stage)}"


def graph_of(root: Dataset) -> LiveGraph:
    walked = stages.walk(root)
    keys = {id(stage): label(stage) for stage in walked}
    calls, options = {}, root.options()
    for stage in walked:
        inputs = stages.inputs(stage)
        call = replace(call_of(stage), reads=tuple(keys[id(source)] for source in inputs))
        if call.api == "map" and _ONCE_PER_CALL.isdisjoint(call.effects):
            # A trial compares its results on batches before such a change is kept.
            call = replace(call, on_batches="same" if facts.has_fixed_shape(inputs[0].element_spec) else None)
        calls[call.key] = call
    tuning = options.experimental_optimization
    use = Use(
        is_prefetched=False
        not in (options.autotune.enabled, tuning.inject_prefetch, tuning.apply_default_optimizations),
        is_unordered=options.deterministic is False,
    )
    return LiveGraph(Graph(calls, use), {label(stage): stage for stage in walked}, calls[label(root)])


def call_of(stage: Dataset) -> Call:
    api, arguments = api_of(stage), settings_of(stage)
    code = getattr(inspect.unwrap(stages.python_function(stage)), "__code__", None)
    is_users = code and not code.co_filename.startswith("<") and "site-packages" not in code.co_filename
    return Call(
        label(stage),
        api,
        "",
        0,
        function="normalize" if _maker(stage) == "normalize_to_dense" else traced.name(stage),
        function_line=f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
        if code and is_users
        else None,
        arguments=arguments,
        **facts.of_elements(stage),
        **facts.of_function(stage),
        key=label(stage),
        is_parallel=stages.parallel_calls(stage) not in (None, 1),
        cycle_length=rebuild.cycle_length(stage),
        expressions=_expressions(stage, api, arguments),
    )


def api_of(stage: Dataset) -> str:
    if _maker(stage) == "_create_dataset_reader":
        creator = inspect.getclosurevars(stages.python_function(stage)).nonlocals["dataset_creator"]
        return next((name for name in _READERS if creator.__qualname__.startswith(name)), _READERS[-1])
    if _maker(stage) == "_from_generator":
        return "from_generator"
    kind, name = stages.kind(stage), type(stage).__name__
    return _SOURCES.get(name, name.lstrip("_")) if kind == "source" else kind


def _maker(stage: Dataset) -> str:
    """The function, such as one of TensorFlow's, in which the stage's function was defined."""
    return str(getattr(stages.python_function(stage), "__qualname__", "")).rpartition(".")[0].split(".")[0]


def settings_of(stage: Dataset) -> dict[str, Setting]:
    """Those that differ from their defaults."""
    kind, held = stages.kind(stage), vars(stage)
    numbers = (
        name for name in positions(kind) if tf.is_tensor(held.get(f"_{name}")) and name not in _NO_NUMBERS
    )
    found: dict[str, Setting] = {name: held[f"_{name}"].numpy().item() for name in numbers}
    found = {name: value for name, value in found.items() if (name, value) not in _DEFAULTS.items()}
    if kind == "shuffle" and stages.is_seeded(stage):
        found["seed"] = int(stage._seed2)
    if kind == "shuffle" and not stages.reshuffles(stage):
        found["reshuffle_each_iteration"] = False
    if stages.parallel_calls(stage) and (order := rebuild.determinism(stage)) != "default":
        found["deterministic"] = order == "true"
    return found | ({"synchronous": True} if held.get("_force_synchronous") else {})


def _expressions(stage: Dataset, api: str, arguments: dict[str, Setting]) -> dict[str, str]:
    if api in _READERS:
        width = stages.parallel_calls(stage)
        written = {**(_written_arguments(stage, api) or {"filenames": UNKNOWN}), "num_parallel_reads": ""}
        return {
            name: text for name, text in (written | {"num_parallel_reads": _literal(width)}).items() if text
        }
    found = {name: _literal(value) for name, value in arguments.items()}
    if api == "repeat" and arguments["count"] == -1:
        return {}
    if api == "padded_batch":
        found["padded_shapes"] = repr(
            tf.nest.map_structure(lambda s: s.numpy().tolist(), stage._padded_shapes)
        )
        found["padding_values"] = repr(tf.nest.map_structure(_Constant, stage._padding_values))
    if stage._functions() and (first := positions(api)[:1]):
        given = stages.python_function(stage)
        name = getattr(given, "__name__", "")
        known = name if inspect.isfunction(given) and given.__globals__.get(name) is given else UNKNOWN
        found[first[0]] = (_written_arguments(stage, api) or {}).get(first[0], known)
    return found


def _literal(value: Setting | None) -> str:
    return "" if value is None else "tf.data.AUTOTUNE" if value == AUTOTUNE else repr(value)


class _Constant:
    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __repr__(self) -> str:
        return f"tf.constant({np.asarray(self.tensor).tolist()!r}, {self.tensor.dtype!r})"


def _written_arguments(stage: Dataset, api: str) -> dict[str, str] | None:
    """Of the user's call. TensorFlow stored the Python stack when it traced the stage's function."""
    if stages.key(stage) not in _written:
        place = place_of(caller_of_traced(stage._functions()[0].function), traced.name(stage))
        is_its_own = place and place.call.api in (api, "flat_map")
        _written[stages.key(stage)] = written_arguments(place.call) if place and is_its_own else None
    return _written[stages.key(stage)]
