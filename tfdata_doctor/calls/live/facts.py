"""What a dataset object knows about itself: its function, length and element size."""

import functools
import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from tfdata_doctor import ops
from tfdata_doctor.context import Element

_UNKNOWN_CARDINALITY = -2
_MOST_KEYS = 32


def of_elements(dataset: Any) -> dict[str, Any]:
    """Fields of a `CallSite`."""
    import tensorflow as tf

    spec = dataset.element_spec
    tensors = [part for part in tf.nest.flatten(spec) if isinstance(part, tf.TensorSpec)]
    kinds = {tf.TensorSpec: "tensor", tuple: "tuple", Mapping: "dict", tf.data.DatasetSpec: "dataset"}
    outer = next((name for kind, name in kinds.items() if isinstance(spec, kind)), "other")
    parts = dict(spec) if outer == "dict" else dict(enumerate(spec)) if outer == "tuple" else {}
    scalars = (
        str(key) for key, one in parts.items() if isinstance(one, tf.TensorSpec) and one.shape.rank == 0
    )
    element = Element(
        outer,
        is_nested=any(map(tf.nest.is_nested, parts.values())),
        has_text=any(part.dtype == tf.string for part in tensors),
        scalars=tuple(itertools.islice(scalars, _MOST_KEYS)),
        first_lengths=tuple({0 if part.shape.rank == 0 else part.shape[0] for part in tensors}),
    )
    return {
        "element": element,
        "fixed_shape": has_fixed_shape(spec),
        "components": len(tf.nest.flatten(spec)),
        "element_bytes": element_bytes(dataset),
        "cardinality": cardinality(dataset),
    }


def of_function(dataset: Any) -> dict[str, Any]:
    """Fields of a `CallSite`."""
    from tfdata_doctor.calls.live import effects, python_state

    random = draws_random_numbers(dataset)
    if random is None and python_tokens(dataset, nested_stages=True) and python_state.of(dataset).draws:
        random = True
    return {"random": random, "effects": tuple(sorted(effect.name.lower() for effect in effects.of(dataset)))}


def has_fixed_shape(spec: Any) -> bool:
    import tensorflow as tf

    parts = tf.nest.flatten(spec)
    return all(isinstance(part, tf.TensorSpec) and part.shape.is_fully_defined() for part in parts)


def traced_functions(dataset: Any) -> list[Any]:
    """TensorFlow's wrappers of the functions that this one stage runs."""
    from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper

    return [value for value in vars(dataset).values() if isinstance(value, StructuredFunctionWrapper)]


def cardinality(dataset: Any) -> int | None:
    import tensorflow as tf

    # In a graph this would add an op, and so shift the seeds that TensorFlow derives from op numbers.
    if not tf.executing_eagerly() or not hasattr(dataset._variant_tensor, "numpy"):
        return None
    count = int(dataset.cardinality())
    return None if count == _UNKNOWN_CARDINALITY else count


def element_bytes(dataset: Any) -> int | None:
    """The size of one element, if its static shapes and types fix it."""
    import tensorflow as tf

    total = 0
    for spec in tf.nest.flatten(dataset.element_spec):
        if not isinstance(spec, tf.TensorSpec) or spec.dtype in (tf.string, tf.variant, tf.resource):
            return None
        if not spec.shape.is_fully_defined():
            return None
        total += spec.shape.num_elements() * spec.dtype.size
    return total


def python_tokens(dataset: Any, *, nested_stages: bool = False) -> frozenset[str]:
    """The keys, in TensorFlow's registry, of the Python functions that this stage calls."""
    nodes = _nodes(dataset, nested_stages=nested_stages)
    return frozenset(node.attr["token"].s.decode() for node in nodes if node.op in ops.PYTHON)


def draws_random_numbers(dataset: Any) -> bool | None:
    """None if the stage has no function, or one that calls Python, where anything may happen."""
    held = {node.op for node in _nodes(dataset, nested_stages=True)}
    if any(map(ops.is_random, held)):
        return True
    return False if held and held.isdisjoint(ops.PYTHON) else None


def _nodes(dataset: Any, *, nested_stages: bool) -> Iterator[Any]:
    """The ops of a stage's functions, and of the functions that those call."""
    for wrapper in traced_functions(dataset):
        graph = getattr(wrapper.function, "graph", None)
        if graph is None:
            continue
        library = {function.name.decode(): function for function in graph._functions.values()}
        pending = [op.node_def for op in graph.get_operations() if op.type != "Const"]
        while pending:
            node = pending.pop()
            yield node
            # A nested dataset is a stage of its own, except the one that `from_generator` hides.
            if nested_stages or "Dataset" not in node.op or node.op == "GeneratorDataset":
                for attribute in node.attr.values():
                    for called in itertools.chain([attribute.func], attribute.list.func):
                        if called.name in library:
                            pending.extend(library.pop(called.name).cached_definition.node_def)


def given_functions(dataset: Any) -> list[Any]:
    return [_generator_behind(wrapper._func) or wrapper._func for wrapper in traced_functions(dataset)]


def function_name(dataset: Any, tokens: frozenset[str]) -> str | None:
    """The name of the function that the user passed. For a lambda, of the one Python function in it."""
    from tensorflow.python.ops import script_ops

    name = next(filter(None, map(_name, given_functions(dataset))), None)
    if name == "<lambda>" and len(tokens) == 1:
        function = script_ops._py_funcs.get(next(iter(tokens)))
        return _name(getattr(function, "_func", function)) or name
    return name


def _generator_behind(function: Any) -> Any:
    """`from_generator` keeps the user's generator in the closures of its own functions."""
    if not inspect.isfunction(function) or not _is_from_tf_data(function):
        return None
    captured = inspect.getclosurevars(function).nonlocals
    if "generator_state" in captured:
        return captured["generator_state"]._generator
    return _generator_behind(captured.get("generator_next_fn"))


def _name(function: Any) -> str | None:
    while isinstance(function, functools.partial):
        function = function.func
    if function is None or _is_from_tf_data(function):
        return None
    return str(getattr(function, "__name__", type(function).__name__))


def _is_from_tf_data(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("tensorflow.python.data.")
