"""Notice the loops of an unchanged script, and tell a controller about their steps."""

import functools
import threading
import time
from types import ModuleType
from typing import Any

from tfdata_doctor.collect.controller import Controller
from tfdata_doctor.collect.failures import only_warn
from tfdata_doctor.collect.patching import Patches
from tfdata_doctor.collect.source import naming
from tfdata_doctor.collect.source.callers import live_stack, owner_of
from tfdata_doctor.collect.stopping import stop_if_wanted
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop

_KERAS_CALLBACK_MODULES = ("keras.src.callbacks", "tf_keras.src.callbacks")
# An iterator that is read below one of these belongs to a pipeline.
_NOT_LOOPS = ("script_ops.py", "structured_function.py")
_LOOP = "_tfdata_doctor_loop"


def overlook(iterator: Any) -> Any:
    """Mark an iterator of our own, whose reads are no loop of the script's."""
    vars(iterator)[_LOOP] = None
    return iterator


class Hooks:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._patches = Patches()
        self._loops: dict[tuple[str, int, Rank | None, bool], WatchedLoop] = {}
        self._thread = threading.local()
        self._fit: WatchedLoop | None = None
        self.saw_tensorflow = False

    def install(self) -> None:
        self._patches.when_imported("tensorflow", self._hook_tensorflow)
        for name in _KERAS_CALLBACK_MODULES:
            self._patches.when_imported(name, self._hook_keras)

    def uninstall(self) -> None:
        self._patches.undo()
        if self.saw_tensorflow:
            naming.stop()

    def _step(self, loop: WatchedLoop) -> None:
        stop_if_wanted()
        self._controller.step(loop)

    def _hook_tensorflow(self, _: ModuleType) -> None:
        self.saw_tensorflow = True
        with only_warn("Stages will have no source lines"):
            naming.start()
        with only_warn("This version of TensorFlow hides its loops, so only Keras's fit can be profiled"):
            from tensorflow.python.data.ops import dataset_ops, iterator_ops
            from tensorflow.python.distribute import input_lib

            for owner, method in (
                (iterator_ops.OwnedIterator, "_next_internal"),
                (iterator_ops.OwnedIterator, "get_next_as_optional"),
                (input_lib.DistributedIteratorBase, "get_next"),
                (input_lib.DistributedIteratorBase, "get_next_as_optional"),
            ):
                self._patches.replace(owner, method, self._reading)
            self._patches.replace(dataset_ops.DatasetV2, "reduce", self._reducing)

    def _hook_keras(self, module: ModuleType) -> None:
        with only_warn("This version of Keras hides its steps"):
            callbacks = module.CallbackList
            self._patches.replace(callbacks, "on_train_batch_begin", self._beginning_batch)
            self._patches.replace(callbacks, "on_test_begin", self._pausing_fit)
            self._patches.replace(callbacks, "on_train_end", self._ending_fit)

    def _reading(self, original: Any) -> Any:
        from tensorflow.python.eager.context import executing_eagerly

        @functools.wraps(original)
        def read(iterator: Any, *args: Any, **kwargs: Any) -> Any:
            # A distributed iterator reads from one iterator for each device, all in one step.
            if self._fit or getattr(self._thread, "reading", False):
                return original(iterator, *args, **kwargs)
            start = time.perf_counter()
            loop = self._loop_of(iterator) if executing_eagerly() else self._loop_here(Rank.WORKS, timed=True)
            if loop is not None:
                loop.note_read(start)
                self._step(loop)
            self._thread.reading = True
            try:
                return original(iterator, *args, **kwargs)
            finally:
                self._thread.reading = False
                if loop is not None:
                    loop.last_read_end = time.perf_counter()
                    self._controller.policy.may_be_over = True

        return read

    def _reducing(self, original: Any) -> Any:
        from tensorflow.python.eager.context import executing_eagerly

        # AutoGraph turns `for x in dataset` into a reduce. Called eagerly, it mostly counts or sums.
        @functools.wraps(original)
        def reduce(*args: Any, **kwargs: Any) -> Any:
            if self._fit:
                return original(*args, **kwargs)
            eager = executing_eagerly()
            loop = self._loop_here(Rank.READS if eager else Rank.WORKS, timed=True)
            if loop is not None:
                self._step(loop)
            result = original(*args, **kwargs)
            if loop is not None and eager:
                self._controller.leave(loop)
            return result

        return reduce

    def _beginning_batch(self, original: Any) -> Any:
        @functools.wraps(original)
        def on_train_batch_begin(*args: Any, **kwargs: Any) -> Any:
            if self.saw_tensorflow:
                self._fit = self._fit or self._loop_here(Rank.FIT) or WatchedLoop(Rank.FIT)
                self._step(self._fit)
            return original(*args, **kwargs)

        return on_train_batch_begin

    def _pausing_fit(self, original: Any) -> Any:
        @functools.wraps(original)
        def on_test_begin(*args: Any, **kwargs: Any) -> Any:
            self._controller.policy.may_be_over = True
            return original(*args, **kwargs)

        return on_test_begin

    def _ending_fit(self, original: Any) -> Any:
        @functools.wraps(original)
        def on_train_end(*args: Any, **kwargs: Any) -> Any:
            self._fit = None
            self._controller.policy.may_be_over = True
            return original(*args, **kwargs)

        return on_train_end

    def _loop_of(self, iterator: Any) -> WatchedLoop | None:
        known = getattr(iterator, "__dict__", {})
        if _LOOP not in known:
            known[_LOOP] = self._loop_here(None)
        loop: WatchedLoop | None = known[_LOOP]
        return loop

    def _loop_here(self, rank: Rank | None, *, timed: bool = False) -> WatchedLoop | None:
        """Loops are told apart by the user's line, since each epoch has an iterator of its own."""
        place = None
        with only_warn("A loop was overlooked"):
            for frame in live_stack():
                owner = owner_of(frame.file)
                if owner != "user" and (frame.file.endswith(_NOT_LOOPS) or frame.function == "adapt"):
                    return None
                if owner == "user" and place is None:
                    place = (frame.file, frame.line)
            return self._loops.setdefault((*(place or ("", 0)), rank, timed), WatchedLoop(rank, timed))
        return None
