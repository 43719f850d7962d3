"""The epochs, steps and validation of `fit`, in Keras 3 on any backend and in tf-keras."""

import functools
import inspect
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

from tfdata_doctor.calls.recording import py_datasets
from tfdata_doctor.calls.recording.callers import live_stack, owner_of
from tfdata_doctor.calls.recording.user_files import shown_path
from tfdata_doctor.collect.accounting.time_account import Wait
from tfdata_doctor.collect.backlog import ENDED, GOT, MADE
from tfdata_doctor.collect.hooks.py_dataset_meter import PyDatasetMeter
from tfdata_doctor.collect.sizes import Outline
from tfdata_doctor.collect.watcher import Watcher
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop
from tfdata_doctor.failures import only_warn
from tfdata_doctor.replacements import Replacements, preceded_by


class KerasHooks:
    def __init__(self, watcher: Watcher, patches: Replacements, *, log_wait: bool) -> None:
        self.in_fit = False
        self.made: tuple[weakref.ref[Any], Outline | None] | None = None  # the newest tf.data iterator
        self.reads_eagerly = False  # each step's read is taken out of its graph, to be timed
        self._here = watcher.here
        self._watcher, self._patches, self._log_wait = watcher, patches, log_wait
        self._training = WatchedLoop(Rank.FIT)
        self._validation = WatchedLoop(Rank.WORKS, validates=True)
        self._loop = self._training
        self._fresh = self._unread = True
        self._epoch_began = (0.0, 0.0)
        self._meters: dict[WatchedLoop, PyDatasetMeter] = {}

    def install_callbacks(self, module: ModuleType) -> None:
        with only_warn("This version of Keras hides its steps"):
            for method, act in (
                ("on_train_begin", self._begin_fit),
                ("on_epoch_begin", self._begin_epoch),
                ("on_test_begin", self._begin_validation),
                ("on_test_end", self._end_validation),
                ("on_epoch_end", self._end_epoch),
                ("on_train_end", self._end_fit),
            ):
                self._patches.replace(module.CallbackList, method, functools.partial(preceded_by, act))
            for mode, loop in (("train", self._training), ("test", self._validation)):
                beginning = functools.partial(self._beginning_batch, loop)
                self._patches.replace(module.CallbackList, f"on_{mode}_batch_begin", beginning)
                self._patches.replace(module.CallbackList, f"on_{mode}_batch_end", self._ending_batch)

    def install_iterator(self, module: ModuleType) -> None:
        with only_warn("This version of Keras hides its reads, so only those from tf.data are timed"):
            name = "_enumerate_iterator" if hasattr(module.EpochIterator, "__iter__") else "enumerate_epoch"
            self._patches.replace(module.EpochIterator, name, self._enumerating)

    def install_fit(self, keras: ModuleType) -> None:
        owner = next(kind for kind in keras.Model.__mro__ if "fit" in vars(kind))
        self._patches.replace(owner, "fit", self._fitting)

    def _fitting(self, original: Any) -> Any:
        @functools.wraps(original)
        def fit(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(original).bind(model, *args, **kwargs)
            self._watcher.listener.before_fit(model, call.arguments)
            return original(*call.args, **call.kwargs)

        return fit

    def next_wait(self) -> Wait:
        """What the read that is about to begin waits for."""
        unread, self._unread = self._unread, False
        return Wait.START if unread else Wait.ELEMENT

    def _begin_fit(self, *_: Any, **__: Any) -> None:
        self.in_fit, self.made = True, None
        self._watcher.readings.note_keras("fit")

    def _begin_epoch(self, callbacks: Any, *_: Any, **__: Any) -> None:
        self.in_fit = True
        self.reads_eagerly = self._log_wait and steps_at_once(getattr(callbacks, "model", None)) == 1
        self._epoch_began = (time.perf_counter(), self._watcher.lost_s)
        self._begin_pass(self._training)

    def _begin_validation(self, *_: Any, **__: Any) -> None:
        if self.in_fit:  # An `evaluate` of its own is a loop like any other.
            self.made = None
            self._begin_pass(self._validation)
        else:
            self._watcher.readings.note_keras("evaluate")

    def _begin_pass(self, loop: WatchedLoop) -> None:
        self._loop, self._fresh, self._unread, self._here.stepping = loop, True, True, None
        with only_warn(None):
            frame = next(frame for frame in live_stack() if owner_of(frame.file) == "user")
            loop.reader = replace(loop.reader, source=f"{shown_path(frame.file)}:{frame.line}")
        self._watcher.may_be_over()
        self._watcher.before_pass(loop)

    def _beginning_batch(self, loop: WatchedLoop, original: Any) -> Any:
        @functools.wraps(original)
        def on_batch_begin(*args: Any, **kwargs: Any) -> Any:
            if self._here.stepping is not loop:
                self._begin_step(loop)
            return original(*args, **kwargs)

        return on_batch_begin

    def _begin_step(self, loop: WatchedLoop) -> None:
        backlog = self._watcher.backlog
        if backlog.loop is loop and backlog.takes_step():
            self._here.stepping = loop
        elif self.in_fit or not loop.validates:
            fresh, self._fresh, self.in_fit = self._fresh, False, True
            self._adopt_iterator()
            self._watcher.step(loop, fresh=fresh, counts=loop.reader.uses_tfdata and not loop.validates)
            self._here.stepping = loop

    def _ending_batch(self, original: Any) -> Any:
        @functools.wraps(original)
        def on_batch_end(*args: Any, **kwargs: Any) -> Any:
            self._here.stepping = None
            if self.made:
                self._adopt_iterator()
            return original(*args, **kwargs)

        return on_batch_end

    def _adopt_iterator(self) -> None:
        made, self.made = self.made, None
        if made and self.in_fit:
            self._watcher.reads_from(self._loop, *made)

    def _end_validation(self, *_: Any, **__: Any) -> None:
        self._loop, self.made, self._here.stepping = self._training, None, None

    def _end_epoch(self, _: Any, epoch: int, logs: Any = None) -> None:
        self._end_validation()
        self._watcher.epoch_ended()
        self._watcher.listener.epoch_ended()
        if self._log_wait and isinstance(logs, dict) and self._watcher.sees_waits:
            began, lost_before_s = self._epoch_began
            logs["input_wait_s"] = lost_s = self._watcher.lost_s - lost_before_s
            logs["input_wait_fraction"] = lost_s / (time.perf_counter() - began)

    def _end_fit(self, *_: Any, **__: Any) -> None:
        self.in_fit, self._here.stepping = False, None
        self._watcher.may_be_over()
        self._watcher.listener.fit_ended()

    def _enumerating(self, original: Any) -> Any:
        @functools.wraps(original)
        def enumerate_iterator(epoch: Any) -> Iterator[Any]:
            steps: Iterator[Any] = original(epoch)
            if not self.in_fit or not self._fresh:  # Or it is a `predict` within a callback.
                return steps
            loop, adapter = self._loop, epoch.data_adapter
            # The TensorFlow backend puts any data into tf.data, whose reads are timed already.
            on_tensorflow = type(epoch).__name__ == "TFEpochIterator"
            site = py_datasets.site_of(adapter.py_dataset) if hasattr(adapter, "py_dataset") else None
            uses_tfdata = on_tensorflow or type(adapter).__name__ == "TFDatasetAdapter"
            if site and (known := loop.reader.sites) and known[0].label == site.label:
                site = replace(site, python=known[0].python)
            elif site and not on_tensorflow and site.arguments.get("workers") == 1:
                self._meters[loop] = PyDatasetMeter(loop, adapter.py_dataset)
            else:
                self._meters.pop(loop, None)
            loop.reader = replace(loop.reader, uses_tfdata=uses_tfdata, sites=(site,) if site else ())
            if original.__name__ == "enumerate_epoch":  # Up to Keras 3.6, each step comes with its batches.
                return _TimedBatches(steps, self)
            return steps if on_tensorflow else self._timed_steps(steps)

        return enumerate_iterator

    def _timed_steps(self, steps: Iterator[Any]) -> Iterator[Any]:
        start = time.perf_counter()
        for *numbers, batches in steps:
            if self._fresh:  # Making the iterator may start workers.
                self._watcher.backlog.add(MADE, start, Wait.NEXT_START)
            yield (*numbers, _TimedBatches(batches, self))

    def read(self, batches: Iterator[Any]) -> Any:
        """On PyTorch it comes before the step's callback, and its copy waits for the step before."""
        if is_first := self._here.stepping is None:
            self._begin_step(self._loop)
        meter = self._meters.get(self._loop)
        read = functools.partial(meter.read, batches) if meter else batches.__next__
        # A step that has had a batch is not taken away by the end of the data.
        return self._watcher.read(self.next_wait(), read, at_end=ENDED if is_first else GOT)


def steps_at_once(model: Any) -> int:
    steps: Any = getattr(model, "steps_per_execution", None)  # a variable in tf-keras
    return int(steps.numpy()) if hasattr(steps, "numpy") else steps or 1


class _TimedBatches:
    def __init__(self, batches: Iterator[Any], hooks: KerasHooks) -> None:
        self._batches, self._hooks = batches, hooks

    def __iter__(self) -> "_TimedBatches":
        return self

    def __next__(self) -> Any:
        return self._hooks.read(self._batches)
