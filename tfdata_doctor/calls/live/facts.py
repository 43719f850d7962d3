"""What a dataset object knows about itself: its function, length and element size."""

import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from tfdata_doctor import ops

_UNKNOWN_CARDINALITY = -2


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
