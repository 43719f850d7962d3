"""The functions of a stage: as TensorFlow traced them, and as the user gave them."""

import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.ops import script_ops

from tfdata_doctor import ops
from tfdata_doctor.calls.live.stages import is_tensorflows


def of(stage: Any) -> list[Any]:
    """TensorFlow's wrappers of the functions that this one stage runs."""
    return [value for value in vars(stage).values() if isinstance(value, StructuredFunctionWrapper)]


def op_types(*wrappers: Any) -> set[str]:
    return {node.op for wrapper in wrappers for node in _nodes(wrapper, nested_stages=True)}


def python_tokens(stage: Any, *, nested_stages: bool = False) -> frozenset[str]:
    """The keys, in TensorFlow's registry, of the Python functions that this stage calls."""
    nodes = (node for wrapper in of(stage) for node in _nodes(wrapper, nested_stages=nested_stages))
    return frozenset(node.attr["token"].s.decode() for node in nodes if node.op in ops.PYTHON)


def python_functions(stage: Any) -> list[Any]:
    return [script_ops._py_funcs.get(token) for token in python_tokens(stage, nested_stages=True)]


def _nodes(wrapper: Any, *, nested_stages: bool) -> Iterator[Any]:
    """The ops of a function, and of the functions that it calls."""
    if (graph := getattr(wrapper.function, "graph", None)) is not None:
        yield from nodes(graph, graph.get_operations(), nested_stages=nested_stages)


def nodes(graph: Any, operations: Iterable[Any], *, nested_stages: bool = True) -> Iterator[Any]:
    library = {function.name.decode(): function for function in graph._functions.values()}
    pending = [op.node_def for op in operations if op.type != "Const"]
    while pending:
        yield (node := pending.pop())
        # A nested dataset is a stage of its own, except the one that `from_generator` hides.
        if nested_stages or "Dataset" not in node.op or node.op == "GeneratorDataset":
            for called in (one for held in node.attr.values() for one in (held.func, *held.list.func)):
                if called.name in library:
                    pending.extend(library.pop(called.name).cached_definition.node_def)


def as_given(stage: Any) -> list[Any]:
    return [_without_partial(_generator_behind(wrapper._func) or wrapper._func) for wrapper in of(stage)]


def name(stage: Any, tokens: frozenset[str] = frozenset()) -> str | None:
    """The name of the function that the user passed. For a lambda, of the one Python function in it."""
    found = next(filter(None, map(_name, as_given(stage))), None)
    if found == "<lambda>" and len(tokens) == 1:
        function = script_ops._py_funcs.get(*tokens)
        return _name(_without_partial(getattr(function, "_func", function))) or found
    return found


def _without_partial(function: Any) -> Any:
    return _without_partial(function.func) if isinstance(function, functools.partial) else function


def _generator_behind(function: Any) -> Any:
    """`from_generator` keeps the user's generator in the closures of its own functions."""
    if not inspect.isfunction(function) or not is_tensorflows(function):
        return None
    captured = inspect.getclosurevars(function).nonlocals
    if "generator_state" in captured:
        return captured["generator_state"]._generator
    return _generator_behind(captured.get("generator_next_fn"))


def _name(function: Any) -> str | None:
    if function is None or is_tensorflows(function):
        return None
    return str(getattr(function, "__name__", type(function).__name__))
