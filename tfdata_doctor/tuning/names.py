"""Name stages and functions the way their author wrote them."""

import ast
import inspect
import linecache
import os
from typing import Any

from tfdata_doctor.dataset import stages
from tfdata_doctor.dataset.stages import AUTOTUNE, Dataset

_READERS = ("TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset")
_SOURCES = {
    "_RangeDataset": "range",
    "_TensorDataset": "from_tensors",
    "_TensorSliceDataset": "from_tensor_slices",
}
_LONGEST_LAMBDA = 50


def call(stage: Dataset, *, in_full: bool = False) -> str:
    """`map(parse)`, `batch(8)`, `TFRecordDataset`. A lambda is spelled out only `in_full`."""
    kind = stages.kind(stage)
    if stages.is_file_reader(stage):
        return reader(stage)
    if stages.is_generator(stage):
        return "from_generator"
    if kind in ("source", "opaque"):
        return _SOURCES.get(type(stage).__name__, type(stage).__name__.lstrip("_"))
    if kind == "view":
        return call(stages.inputs(stage)[0])
    if kind in ("batch", "padded_batch"):
        return f"{kind}({int(stage._batch_size)}{', ...' * (in_full and kind == 'padded_batch')})"
    given = stages.python_function(stage)
    if given is None:
        return kind
    is_lambda = getattr(given, "__name__", None) == "<lambda>"
    return f"{kind}({'lambda' if is_lambda and not in_full else function(stage)})"


def located(stage: Dataset) -> str:
    """`call`, and where its function is defined if that is in the user's code."""
    code = getattr(inspect.unwrap(stages.python_function(stage)), "__code__", None)
    if code is None or code.co_filename.startswith("<") or "site-packages" in code.co_filename:
        return call(stage)
    return f"{call(stage)} [{os.path.basename(code.co_filename)}:{code.co_firstlineno}]"


def function(stage: Dataset) -> str:
    given = stages.python_function(stage)
    given = getattr(given, "func", given)  # functools.partial
    name = getattr(given, "__name__", None) or getattr(given, "name", None)  # the latter: a Keras layer
    return name if isinstance(name, str) and name.isidentifier() else _lambda_text(given) or "fn"


def _lambda_text(given: Any) -> str | None:
    """The lambda's source, if it is short and its line has no other."""
    code = getattr(given, "__code__", None)
    if code is None:
        return None
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return None
    on_its_line = {
        ast.unparse(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    }
    text = on_its_line.pop() if len(on_its_line) == 1 else None
    return text if text and len(text) <= _LONGEST_LAMBDA else None


def reader(stage: Dataset) -> str:
    creator = inspect.getclosurevars(stages.python_function(stage)).nonlocals["dataset_creator"]
    return next((name for name in _READERS if creator.__qualname__.startswith(name)), "TFRecordDataset")


def number(value: Any) -> str:
    return "tf.data.AUTOTUNE" if int(value) == AUTOTUNE else str(int(value))


def batch_arguments(stage: Dataset) -> str:
    return f"{int(stage._batch_size)}{', drop_remainder=True' if stage._drop_remainder else ''}"
