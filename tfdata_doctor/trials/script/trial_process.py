"""The process of one trial. It ends by `os._exit`, so that the script's clean-up code never runs."""

import contextlib
import os
import pickle
import random
import signal
import statistics
import sys
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tfdata_doctor.collect.job import Job
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.replacements import Replacements
from tfdata_doctor.trials.script import fingerprint
from tfdata_doctor.trials.script.loops import Loops, length_of
from tfdata_doctor.trials.script.stopwatch import Stopwatch
from tfdata_doctor.trials.script.trial import ORDER, OUTCOME, Order, Outcome

_LOOK_EVERY_S = 0.1


class Timing:
    """Runs the script until the stopwatch has enough."""

    def __init__(self, order: Order, folder: Path) -> None:
        self.order, self.folder, self.outcome = order, folder, Outcome()
        self._clock = time.perf_counter
        self.stopwatch = Stopwatch(order.wanted, self._clock)
        self.is_training = False
        self._next_look, self._process = 0.0, os.getpid()

    def run(self) -> NoReturn:
        self.prepare()
        Loops(self.stopwatch, self._clock, self).install()
        self.end(script_ended=True, failed=bool(self.order.script.run()))

    def prepare(self) -> None:
        pass

    def conclude(self) -> None:
        pass

    def loop_data(self, data: Any, number: int) -> Any:
        return data

    def fit_data(self, model: Any, arguments: dict[str, Any]) -> None:
        self.is_training = True

    def stepped(self) -> None:
        self.is_training = self.is_training or self.stopwatch.training is not None
        if time.perf_counter() > self._next_look:
            self._next_look = time.perf_counter() + _LOOK_EVERY_S
            if self.stopwatch.has_enough():
                self.end()

    def fit_ended(self) -> None:
        self.end(script_ended=True)

    def end(self, *, script_ended: bool = False, failed: bool = False) -> NoReturn:
        try:
            if os.getpid() == self._process:  # A forked child may also come this way.
                self.outcome.pace = self.stopwatch.pace(script_ended=script_ended)
                self.conclude()
                (self.folder / OUTCOME).write_bytes(pickle.dumps(self.outcome))
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            with contextlib.suppress(Exception):
                sys.stderr.flush()
            os._exit(failed)


class Diagnosing(Timing):
    """Watches the script as `run` does. The diagnosis is made here, where the patched sources can be read."""

    def prepare(self) -> None:
        self._started_in = os.getcwd()
        self._job = Job(self.folder / "logs", attach=False, speak=False)
        self._job.start()

    def conclude(self) -> None:
        from tfdata_doctor.diagnosis import diagnose

        self._job.stop()
        os.chdir(self._started_in)
        try:
            if self._job.path:
                diagnosis = diagnose(self._job.path)
                self.outcome.pipelines = tuple(diagnosis.pipelines)
                self.outcome.summary = (diagnosis.job or diagnosis.pipelines[0]).summary
        except TfdataDoctorError as error:
            self.outcome.summary = str(error)


class Feeding(Timing):
    """Gives each loop its first batch again and again, which shows the pace if input cost nothing."""

    def prepare(self) -> None:
        self._batches: dict[object, Any] = {}

    def loop_data(self, data: Any, number: int) -> Any:
        return self._repeated(data, number, self.order.loops[number]) if number in self.order.loops else data

    def fit_data(self, model: Any, arguments: dict[str, Any]) -> None:
        super().fit_data(model, arguments)
        number, steps = next(iter(self.order.loops.items()))
        at_once = int(getattr(model, "steps_per_execution", None) or 1)
        count = None if arguments.get("steps_per_epoch") or not steps else steps * at_once
        arguments["x"] = self._repeated(arguments.get("x"), number, count)
        data: Any = arguments.get("validation_data")
        if steps and _is_stream(data):
            count = arguments.get("validation_steps") or _length(data) or len([None for _ in data])
            arguments["validation_data"] = self._repeated(data, "validation", count)

    def _repeated(self, data: Any, key: object, count: int | None) -> Any:
        import tensorflow as tf

        if not isinstance(data, tf.data.Dataset) and not _is_keras_dataset(data):
            return data
        if key not in self._batches:
            self._batches[key] = tf.data.Dataset.from_tensors(next(iter(data)))
        return self._batches[key].repeat(_length(data) or count)

    def conclude(self) -> None:
        if not self._batches.keys() >= self.order.loops.keys():
            self.outcome.pace = None  # It is no ceiling: a loop read its real data.
        elif (pace := self.outcome.pace) and pace.epochs:
            # One slow epoch would make the ceiling too low, and end the search too soon.
            self.outcome.pace = pace._replace(epochs=(statistics.median(pace.epochs),) * len(pace.epochs))


class Checking(Timing):
    """Samples each loop's data under fixed seeds."""

    def prepare(self) -> None:
        self._sampled: set[int] = set()
        self._generators: list[np.random.Generator] = []
        random.seed(0)
        np.random.seed(0)
        patches = Replacements()
        patches.replace(np.random, "default_rng", self._seeding)
        patches.when_imported("tensorflow", lambda tf: tf.random.set_seed(0))

    def _seeding(self, original: Any) -> Any:
        def default_rng(seed: Any = None) -> Any:
            self._generators.append(original(len(self._generators) if seed is None else seed))
            return self._generators[-1]

        return default_rng

    def stepped(self) -> None:
        self.is_training = self.is_training or self.stopwatch.training is not None

    def loop_data(self, data: Any, number: int) -> Any:
        if number in self.order.loops and number not in self._sampled:
            self._sampled.add(number)
            self._sample(data)
            if len(self._sampled) == len(self.order.loops):
                self.end()
        return data

    def fit_data(self, model: Any, arguments: dict[str, Any]) -> None:
        for data in filter(_is_stream, (arguments.get("x"), arguments.get("validation_data"))):
            self._sample(data)
        self.end()

    def _sample(self, data: Any) -> None:
        import tensorflow as tf

        from tfdata_doctor.calls.live import facts, stages
        from tfdata_doctor.calls.live.elements import arrays

        state = self._random_state()
        sample = fingerprint.take(data, arrays, _length(data), self.order.wanted.least_s)
        inner = getattr(data, "_original_dataset", data)  # of a distributed one
        parts = stages.walk(stages.unwrap(inner)) if isinstance(inner, tf.data.Dataset) else []
        draws = state != self._random_state() or any(map(facts.draws_random_numbers, parts))
        self.outcome.samples.append(sample._replace(random=draws))

    def _random_state(self) -> bytes:
        own = [generator.bit_generator.state for generator in self._generators]
        return pickle.dumps([random.getstate(), np.random.get_state(), own])


def _is_keras_dataset(data: Any) -> bool:
    return hasattr(data, "on_epoch_end")  # a PyDataset or a Sequence


def _is_stream(data: Any) -> bool:
    return hasattr(data, "element_spec") or _is_keras_dataset(data)


def _length(data: Any) -> int | None:
    if not _is_keras_dataset(data):
        return length_of(data)
    return (data.num_batches or ENDLESS) if hasattr(data, "num_batches") else len(data)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)


def main(folder: Path) -> NoReturn:
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    order: Order = pickle.loads((folder / ORDER).read_bytes())
    kinds = {"time": Timing, "diagnose": Diagnosing, "ceiling": Feeding, "check": Checking}
    kinds[order.purpose](order, folder).run()


if __name__ == "__main__":
    # The script takes over the name `__main__`, so the trial lives in a module of its own name.
    from tfdata_doctor.trials.script import trial_process

    trial_process.main(Path(sys.argv[1]))
