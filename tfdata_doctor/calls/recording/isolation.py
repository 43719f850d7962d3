"""Copy a function of the user's so that tracing it once more can change nothing outside it.

The copy has its own globals, closure and containers. TensorFlow's ops and Keras's layers only add to the
graph that is being traced, so it shares them. Of anything else it can read attributes, and call nothing.
"""

import builtins
import enum
import functools
import inspect
import types
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfdata_doctor.calls.recording.callers import owner_of
from tfdata_doctor.calls.recording.user_files import nested_code

_CONSTANTS = (
    type(None), type(...), bool, int, float, complex, str, bytes, range, slice, enum.Enum,
    np.generic, np.dtype, np.ufunc,
)  # fmt: skip
_SHARED_MODULES = ("tensorflow.python.ops.", "tensorflow.python.framework.", "keras.src.ops.", "math.")
_NOT_SHARED = ("set_seed", "set_random_seed", "init_scope", "set_global_generator")
_NUMPY_FUNCTIONS = (np.array, np.asarray, np.arange, np.zeros, np.ones, np.prod)
_WITHHELD_BUILTINS = ("open", "exec", "eval", "input", "breakpoint", "exit", "quit", "help")
_KERAS = ("keras.", "tf_keras.")
_MOST_ITEMS = 10_000
_unconverted = tf.autograph.experimental.do_not_convert


class Isolator:
    def __init__(self, swaps: Mapping[Any, Any]) -> None:
        """The copies call each function in `swaps` in place of its key."""
        self._copies = {id(old): (old, new) for old, new in swaps.items()}
        self._builtins = {
            name: value for name, value in vars(builtins).items() if name not in _WITHHELD_BUILTINS
        }
        self._builtins["print"] = _unconverted(lambda *args, **kwargs: None)
        self._builtins["__import__"] = lambda *args: self.copy(__import__(*args))

    def copy(self, value: Any) -> Any:
        if id(value) not in self._copies:
            self._copies[id(value)] = (value, _View(value, self))  # This ends a cycle.
            self._copies[id(value)] = (value, self._copied(value))
        return self._copies[id(value)][1]

    def _copied(self, value: Any) -> Any:
        if isinstance(value, types.MethodType):
            owner = self.copy(value.__self__)
            return value if owner is value.__self__ else types.MethodType(self.copy(value.__func__), owner)
        if isinstance(value, types.FunctionType) and owner_of(value.__code__.co_filename) == "user":
            return self._function(value)
        if _is_shared(value):
            return value
        if isinstance(value, np.ndarray):
            return np.broadcast_to(value, value.shape)  # a view that cannot be written
        if isinstance(value, dict | list | tuple | set) and len(value) <= _MOST_ITEMS:
            return self._container(value)
        if isinstance(value, functools.partial):
            return functools.partial(
                self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords)
            )
        if isinstance(value, tf.types.experimental.GenericFunction) and value.input_signature is None:
            return self.copy(value.python_function)
        if type(value).__name__ == "Sequential" and type(value).__module__.startswith(_KERAS):
            return self._in_turn(value.layers)
        return _View(value, self)

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        names = {name for code in nested_code(function.__code__) for name in code.co_names}
        space = {"__builtins__": self._builtins, "__name__": function.__module__}
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copy = types.FunctionType(function.__code__, space, function.__name__, None, cells)
        self._copies[id(function)] = (function, copy)
        space.update(
            {name: self.copy(function.__globals__[name]) for name in names & function.__globals__.keys()}
        )
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self.copy(original.cell_contents)
        copy.__defaults__, copy.__kwdefaults__ = (
            self.copy(function.__defaults__),
            self.copy(function.__kwdefaults__),
        )
        return copy

    def _container(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.copy(item) for key, item in value.items()}
        items = [self.copy(item) for item in value]
        if hasattr(value, "_fields"):
            return type(value)(*items)
        return next(kind for kind in (list, tuple, set) if isinstance(value, kind))(items)

    def _in_turn(self, layers: list[Any]) -> Any:
        """A `Sequential` is tied to the rank that it first saw. In the changed script that is a batch's."""

        def call(inputs: Any, **options: Any) -> Any:
            for layer in layers:
                taken = inspect.signature(layer.call).parameters
                inputs = self.copy(layer)(
                    inputs, **{name: options[name] for name in options if name in taken}
                )
            return inputs

        return _unconverted(call)


class _View:
    """Gives copies of an object's attributes, and keeps to itself what is assigned."""

    def __init__(self, target: Any, isolator: Isolator) -> None:
        self.__target, self.__isolator = target, isolator

    def __getattr__(self, name: str) -> Any:
        target, copy = self.__target, self.__isolator.copy
        if name.startswith("__") and name != "__call__":
            raise AttributeError(name)
        if isinstance(target, types.ModuleType) or type(target).__module__.startswith("absl.flags"):
            return copy(getattr(target, name))
        found = inspect.getattr_static(target, name)
        if isinstance(found, property):
            return copy(found.fget)(self)
        if isinstance(found, staticmethod):
            return copy(found.__func__)
        is_method = isinstance(found, types.FunctionType) and found is inspect.getattr_static(
            type(target), name, None
        )
        return types.MethodType(copy(found), self) if is_method else copy(found)

    @_unconverted  # type: ignore[untyped-decorator]
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = inspect.getattr_static(type(self.__target), "__call__", None)
        if not isinstance(call, types.FunctionType) or owner_of(call.__code__.co_filename) != "user":
            raise TypeError("This call may have side effects.")
        return tf.autograph.to_graph(self.__isolator.copy(call))(self, *args, **kwargs)


def _is_shared(value: Any) -> bool:
    if isinstance(value, _CONSTANTS) or any(value is function for function in _NUMPY_FUNCTIONS):
        return True
    if isinstance(value, type) and (issubclass(value, _CONSTANTS) or hasattr(value, "_fields")):
        return True
    maker = value if isinstance(value, type) or inspect.isroutine(value) else type(value)
    module = f"{getattr(maker, '__module__', '')}."
    if module.startswith(_SHARED_MODULES):
        return maker.__name__ not in _NOT_SHARED
    return maker is not value and module.startswith(_KERAS) and _is_plain_layer(value)


def _is_plain_layer(layer: Any) -> bool:
    """One of Keras's own, built, with no model inside, and no function or layer of the user's."""
    if not getattr(layer, "built", False) or hasattr(layer, "fit"):
        return False
    for part in layer._flatten_layers():
        codes = [held.__code__ for held in vars(part).values() if isinstance(held, types.FunctionType)]
        # In Keras 2, these count their seed up each time that they are traced.
        counts = getattr(vars(part).get("_random_generator"), "_rng_type", None) == "legacy_stateful"
        if counts or not type(part).__module__.startswith(_KERAS):
            return False
        if any(owner_of(code.co_filename) == "user" for code in codes):
            return False
    return True
