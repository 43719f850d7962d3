"""Find a trial's loops: tell the stopwatch of their steps, and show the trial what they will read."""

import functools
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

from tfdata_doctor.calls.recording.callers import is_no_loop, owner_of
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.replacements import Replacements, preceded_by
from tfdata_doctor.trials.script.stopwatch import Stopwatch, TimedLoop

_LOOP = "_tfdata_doctor_timed_loop"


class Listener(Protocol):
    def stepped(self) -> None: ...

    def fit_ended(self) -> None: ...

    def loop_data(self, data: Any, number: int) -> Any:
        """What the loop with this number is to read in place of `data`."""

    def fit_data(self, model: Any, arguments: dict[str, Any]) -> None:
        """May replace the data among the arguments of Keras's `fit`."""


def length_of(data: Any) -> int | None:
    stated: Any = getattr(data, "cardinality", ENDLESS - 1)  # A distributed dataset has it as a property.
    count = int(stated() if callable(stated) else stated)
    return count if count >= ENDLESS else None


class Loops:
    def __init__(self, stopwatch: Stopwatch, clock: Callable[[], float], listener: Listener) -> None:
        self._stopwatch, self._clock, self._listener = stopwatch, clock, listener
        self._thread = threading.local()
        self._fit: TimedLoop | None = None
        self._fit_source: str | None = None  # set while `fit` runs
        self._read_at = 0.0

    def install(self) -> None:
        patches = Replacements()
        patches.when_imported("tensorflow", lambda _: self._hook_tensorflow(patches))
        for name in ("keras", "tf_keras"):
            patches.when_imported(name, lambda keras: self._hook_keras(patches, keras))

    def _hook_tensorflow(self, patches: Replacements) -> None:
        from tensorflow.python.data.ops import dataset_ops, iterator_ops
        from tensorflow.python.distribute import input_lib
        from tensorflow.python.eager.context import executing_eagerly
        from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

        self._is_eager = executing_eagerly
        self._datasets = dataset_ops.DatasetV2, input_lib.DistributedDataset
        for kind in (*self._datasets, input_lib.DistributedDatasetsFromFunction):
            patches.replace(kind, "__iter__", self._outermost(self._open))
        for kind, method in (
            (iterator_ops.OwnedIterator, "_next_internal"),
            (iterator_ops.OwnedIterator, "get_next_as_optional"),
            (input_lib.DistributedIteratorBase, "get_next"),
            (input_lib.DistributedIteratorBase, "get_next_as_optional"),
        ):
            patches.replace(kind, method, self._outermost(self._read))
        patches.replace(Function, "__call__", self._outermost(self._call))

    def _outermost(self, hook: Callable[..., Any]) -> Callable[[Any], Any]:
        """These calls make one another, and under `fit` Keras tells of the steps."""

        def wrap(original: Any) -> Any:
            @functools.wraps(original)
            def hooked(*args: Any, **kwargs: Any) -> Any:
                if self._fit_source or getattr(self._thread, "inside", False) or not self._is_eager():
                    return original(*args, **kwargs)
                self._thread.inside = True
                try:
                    return hook(original, *args, **kwargs)
                finally:
                    self._thread.inside = False

            return hooked

        return wrap

    def _open(self, original: Any, data: Any, /) -> Any:
        loop = self._begin_pass(data)
        given = self._listener.loop_data(data, loop.number) if loop else data
        iterator = original(given) if given is data else iter(given)
        vars(iterator)[_LOOP] = loop
        return iterator

    def _read(self, original: Any, iterator: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (loop := vars(iterator).get(_LOOP)) is None:
            return original(iterator, *args, **kwargs)
        worked_s = self._stopwatch.touch() - self._read_at
        element = original(iterator, *args, **kwargs)
        self._stopwatch.step(loop, worked_s)
        self._listener.stepped()
        self._read_at = self._clock()
        return element

    def _call(self, original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A `tf.function` reads the iterator or dataset that it is given in its graph, as one step."""
        loops: list[TimedLoop | None] = []

        def noted(given: Any) -> Any:
            if isinstance(given, self._datasets) and (begun := self._begin_pass(given)):
                loops.append(begun)
                return self._listener.loop_data(given, begun.number)
            loops.append(getattr(given, "__dict__", {}).get(_LOOP))
            return given

        result = original(function, *map(noted, args), **{name: noted(one) for name, one in kwargs.items()})
        loop = next(filter(None, loops), None)
        if loop:
            self._stopwatch.step(loop)
            self._listener.stepped()
        return result

    def _begin_pass(self, data: Any) -> TimedLoop | None:
        if not (place := _users_place()):
            return None
        length = length_of(data)  # One line may read the training set and then the validation set.
        return self._stopwatch.begin_pass((place, length), place[0], length)

    def _hook_keras(self, patches: Replacements, keras: ModuleType) -> None:
        callbacks = sys.modules[f"{keras.__name__}.src.callbacks"].CallbackList
        for method, act in (
            ("on_epoch_begin", self._begin_epoch),
            ("on_train_batch_end", self._end_batch),
            ("on_train_end", self._end_fit),
        ):
            patches.replace(callbacks, method, functools.partial(preceded_by, act))
        original = keras.Model.fit

        @functools.wraps(original)
        def fit(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(original).bind(model, *args, **kwargs)
            self._fit_source = (*_users_place(), "fit")[0]
            self._listener.fit_data(model, given.arguments)
            return original(*given.args, **given.kwargs)

        keras.Model.fit = fit

    def _begin_epoch(self, callbacks: Any, *_: Any, **__: Any) -> None:
        if self._fit_source:
            steps = (getattr(callbacks, "params", None) or {}).get("steps")
            self._fit = self._stopwatch.begin_pass("fit", self._fit_source, steps, fit=True)

    def _end_batch(self, *_: Any, **__: Any) -> None:
        if self._fit:
            self._stopwatch.step(self._fit)
            self._listener.stepped()

    def _end_fit(self, *_: Any, **__: Any) -> None:
        if self._fit:
            self._stopwatch.touch()
            self._listener.fit_ended()


def _users_place() -> tuple[str, ...]:
    """`file:line` of the user's frames, innermost first. Empty for a read that is no loop of theirs."""
    place: list[str] = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        file, owner = frame.f_code.co_filename, owner_of(frame.f_code.co_filename)
        is_collectors = owner == "doctor" and file != __file__ and not place
        if owner == "user":
            place.append(f"{os.path.basename(file)}:{line}")
        elif is_collectors or is_no_loop(file, frame.f_code.co_name):
            return ()
    return tuple(place)
