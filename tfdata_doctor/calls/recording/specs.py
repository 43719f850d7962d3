"""An element spec as one short line: `({image: uint8[?,?,3], words: ragged string[?]}, int64[])`."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

_MOST_ENTRIES = 32


def text(spec: Any) -> str:
    if isinstance(spec, Mapping):
        return "{" + _listed([f"{key}: {text(part)}" for key, part in spec.items()]) + "}"
    if isinstance(spec, tuple | list):
        return f"({_listed([text(part) for part in spec])})"
    if isinstance(spec, tf.data.DatasetSpec):
        return f"dataset of {text(spec.element_spec)}"
    kinds = {tf.TensorSpec: "", tf.RaggedTensorSpec: "ragged ", tf.SparseTensorSpec: "sparse "}
    if type(spec) not in kinds:
        return type(spec).__name__
    lengths = ["..."] if spec.shape.rank is None else ["?" if n is None else str(n) for n in spec.shape]
    return f"{kinds[type(spec)]}{spec.dtype.name}[{','.join(lengths)}]"


def components(spec: Any) -> int:
    return len(tf.nest.flatten(spec))


def is_fixed(spec: Any) -> bool:
    parts = tf.nest.flatten(spec)
    return all(isinstance(part, tf.TensorSpec) and part.shape.is_fully_defined() for part in parts)


def _listed(entries: list[str]) -> str:
    more = len(entries) - _MOST_ENTRIES
    return ", ".join(entries[:_MOST_ENTRIES] + [f"and {more} more"] * (more > 0))
