"""Name stages, and write their calls, the way their author did."""

import ast
import inspect
import os
from typing import Any

import numpy as np
import tensorflow as tf

from tfdata_doctor.calls.live import facts, stages
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.calls.recording.callers import caller_of_traced
from tfdata_doctor.calls.recording.sites import locate
from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes.snippets import literal

_READERS = ("TextLineDataset", "FixedLengthRecordDataset", "TFRecordDataset")
_SOURCES = {
    "_RangeDataset": "range",
    "_TensorDataset": "from_tensors",
    "_TensorSliceDataset": "from_tensor_slices",
}
# A guess at a function could run and give other data. This fails until the user's own is put in.
UNKNOWN = "..."

_calls: dict[int, ast.Call | None] = {}  # by stage key


def call(stage: Dataset) -> str:
    """For a sentence: `map(parse)`, `batch(8)`, `TFRecordDataset`."""
    kind = stages.kind(stage)
    if stages.is_file_reader(stage):
        creator = inspect.getclosurevars(stages.python_function(stage)).nonlocals["dataset_creator"]
        return next((name for name in _READERS if creator.__qualname__.startswith(name)), _READERS[-1])
    if stages.is_generator(stage):
        return "from_generator"
    if kind in ("source", "opaque"):
        return _SOURCES.get(type(stage).__name__, type(stage).__name__.lstrip("_"))
    if kind == "view":
        return call(stages.inputs(stage)[0])
    if kind in ("batch", "padded_batch"):
        return f"{kind}({int(stage._batch_size)})"
    name = facts.function_name(stage, frozenset())
    return f"{kind}({name.strip('<>')})" if name else kind


def located(stage: Dataset) -> str:
    """`call`, and where its function is defined if that is in the user's code."""
    code = getattr(inspect.unwrap(stages.python_function(stage)), "__code__", None)
    if code is None or code.co_filename.startswith("<") or "site-packages" in code.co_filename:
        return call(stage)
    return f"{call(stage)} [{os.path.basename(code.co_filename)}:{code.co_firstlineno}]"


def code(stage: Dataset) -> str:
    """The call that makes the stage again, such as `.map(parse, num_parallel_calls=4)`."""
    kind, held = stages.kind(stage), vars(stage)
    if kind in ("view", "with_options") or stages.made_by(stage, "normalize_to_dense"):
        return ""
    arguments = [_function(stage)] if stage._functions() else []
    if kind in ("prefetch", "shuffle", "batch", "padded_batch"):
        arguments.append(literal(int(held.get("_batch_size", held.get("_buffer_size", 0)))))
    if kind == "padded_batch":
        shapes = tf.nest.map_structure(lambda shape: shape.numpy().tolist(), stage._padded_shapes)
        arguments += [repr(shapes), repr(tf.nest.map_structure(_Constant, stage._padding_values))]
    if kind == "shuffle" and not stages.reshuffles(stage):
        arguments.append(f"seed={int(stage._seed2)}, reshuffle_each_iteration=False")
    if held.get("_drop_remainder"):
        arguments.append("drop_remainder=True")
    if kind == "interleave":
        arguments.append(f"cycle_length={literal(int(stage._cycle_length))}")
        arguments += [f"block_length={int(stage._block_length)}"] * (int(stage._block_length) > 1)
    if calls := stages.parallel_calls(stage):
        arguments.append(f"num_parallel_calls={literal(calls)}")
        if (order := held.get("_deterministic", "default")) != "default":
            arguments.append(f"deterministic={order.title()}")
    return f".{kind}({', '.join(arguments)})"


class _Constant:
    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __repr__(self) -> str:
        return f"tf.constant({np.asarray(self.tensor).tolist()!r}, {self.tensor.dtype!r})"


def reader_code(stage: Dataset, filenames: str | None = None, reads: int | None = None) -> str:
    """The user's call of a file reader, with other `filenames` and `num_parallel_reads`."""
    written = _written(stage)
    given = list(inspect.signature(getattr(tf.data, call(stage))).parameters)
    values: dict[Any, str] = {"filenames": UNKNOWN}
    if written:
        values = dict(zip(given, map(ast.unparse, written.args), strict=False))
        values |= {keyword.arg: ast.unparse(keyword.value) for keyword in written.keywords}
    values.pop("num_parallel_reads", None)
    arguments = [values.pop("filenames"), *(f"{name}={value}" for name, value in values.items())]
    arguments[0] = filenames if written and filenames else arguments[0]
    return f"tf.data.{call(stage)}({', '.join(arguments)}{f', num_parallel_reads={reads}' if reads else ''})"


def _function(stage: Dataset) -> str:
    if stages.is_file_reader(stage):
        return f"lambda filename: {reader_code(stage, 'filename')}"
    if written := _written(stage):
        by_name = [word.value for word in written.keywords if word.arg in ("map_func", "predicate")]
        return ast.unparse([*written.args, *by_name][0])
    given = stages.python_function(stage)
    name = getattr(given, "__name__", "")
    return name if inspect.isfunction(given) and given.__globals__.get(name) is given else UNKNOWN


def _written(stage: Dataset) -> ast.Call | None:
    """The user's call. TensorFlow stored the Python stack when it traced the stage's function."""
    if stages.key(stage) not in _calls:
        caller = caller_of_traced(stage._functions()[0].function)
        site = locate(caller, facts.function_name(stage, frozenset()))
        is_own = site and site.api in (stages.kind(stage), "flat_map", call(stage))
        _calls[stages.key(stage)] = _plain_call(site) if site and is_own else None
    return _calls[stages.key(stage)]


def _plain_call(site: CallSite) -> ast.Call | None:
    """None for a call with `*` or `**`, which may hide the arguments that a change sets."""
    found = site.call_span and ast.parse(site.code[slice(*site.call_span)], mode="eval").body
    if not isinstance(found, ast.Call) or any(isinstance(given, ast.Starred) for given in found.args):
        return None
    return found if all(word.arg for word in found.keywords) else None
