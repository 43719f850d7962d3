"""Diagnose a dataset on its own, with a pause in place of the model."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import numbers
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tfdata_doctor.calls.recording.recovery import recover_sites
from tfdata_doctor.collect.controller import Controller
from tfdata_doctor.collect.hooks.iterators import overlook
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.profiler_session import interrupt_background_recording
from tfdata_doctor.collect.readings import Readings
from tfdata_doctor.collect.store import Store
from tfdata_doctor.collect.window.policy import WindowPolicy
from tfdata_doctor.collect.window.schedule import Schedule
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop
from tfdata_doctor.context import Reading
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.failures import explain, require_tensorflow

if TYPE_CHECKING:
    from tfdata_doctor.diagnosis import Diagnosis

_WARMUP_FOR_GIVEN_STEPS = 5


def diagnose_dataset(dataset: Any, *, steps: int | None = None, step_time: float = 0.0) -> Diagnosis:
    """Read from a `tf.data.Dataset` under the profiler, at most once through, and diagnose it.

    `steps` is how many elements to profile after a short warm-up; by default, enough for a firm verdict.
    `step_time` is how many seconds the model takes for each. With 0, any pipeline is input-bound, and
    the diagnosis says what limits its speed.
    """
    from tfdata_doctor.diagnosis import diagnose
    from tfdata_doctor.rules.data_faults import data_faults

    _check_arguments(dataset, steps, step_time)
    with recorded(dataset, steps, step_time) as folder:
        readings = Readings()
        readings.note(diagnose_dataset, dataset, Reading("training", is_repeated=True))
        use = readings.use()
        return dataclasses.replace(
            diagnose(folder), path="dataset", data_faults=data_faults(use) if use else None
        )


@contextlib.contextmanager
def recorded(dataset: Any, steps: int | None, step_time: float) -> Iterator[str]:
    """Yields the URL of a folder in memory, with a profile of the dataset."""
    import fsspec

    plan = Schedule() if steps is None else Schedule(warmup=_WARMUP_FOR_GIVEN_STEPS, steps=int(steps))
    interrupt_background_recording()
    store = Store(Logdir(f"memory://tfdata-doctor-{uuid.uuid4().hex}"), recover_sites([dataset]))
    try:
        controller = Controller(WindowPolicy(plan), store, warn=lambda _: None)
        _read(dataset, controller, step_time)
        if controller.failure or store.folder is None:
            cause = (
                explain(controller.failure) if controller.failure else "the dataset gave too few elements."
            )
            raise TfdataDoctorError(f"No profile could be recorded: {cause}")
        yield store.folder
    finally:
        fsspec.filesystem("memory").rm(store.logdir.path, recursive=True)


def _check_arguments(dataset: Any, steps: Any, step_time: Any) -> None:
    require_tensorflow()
    import tensorflow as tf

    if not isinstance(dataset, tf.data.Dataset | tf.distribute.DistributedDataset):
        raise TfdataDoctorError(
            f"Expected a tf.data.Dataset, got {type(dataset).__name__}. "
            "Pass the dataset itself, not an iterator over it or a function that builds it."
        )
    if steps is not None and not (isinstance(steps, numbers.Integral) and int(steps) > 0):
        raise TfdataDoctorError(f"steps is {steps!r}. Pass a whole number above 0, or leave it out.")
    if not (isinstance(step_time, numbers.Real) and 0 <= float(step_time) < math.inf):
        raise TfdataDoctorError(f"step_time is {step_time!r}. Pass the model's time per step, in seconds.")
    if not tf.executing_eagerly():
        raise TfdataDoctorError("diagnose_dataset needs eager execution. Call it outside of tf.function.")


def _read(dataset: Any, controller: Controller, step_time: float) -> None:
    import tensorflow as tf

    loop = WatchedLoop(Rank.FIT)  # No better loop will follow.
    iterator = None
    try:
        iterator = overlook(iter(dataset))
        while True:
            controller.step(loop)
            if controller.blocked:
                raise controller.blocked
            if controller.failure or controller.policy.has_window:
                return
            next(iterator)
            loop.reads += 1
            if step_time:
                time.sleep(step_time)
    except StopIteration:
        if not loop.reads:
            raise TfdataDoctorError("The dataset is empty. Check its files and its filters.") from None
    except tf.errors.OpError as error:
        raise TfdataDoctorError(f"The dataset failed after {loop.reads} elements: {error.message}") from error
    finally:
        controller.close()
        del iterator  # A traceback would keep it alive, and with it the pipeline's threads.
