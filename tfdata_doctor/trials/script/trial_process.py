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

from tfdata_doctor.collect.collector import Collector
from tfdata_doctor.collect.listener import Listener
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.ledger import Ledger
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.replacements import Replacements
from tfdata_doctor.trials.script import pace
from tfdata_doctor.trials.script.trial import ASSIGNMENT, OBSERVATION, Assignment, Observation

_LOOK_EVERY_S = 0.25


class Timing(Listener):
    """Watches the script as `run` does, but with no profiler, until the ledger holds enough."""

    feeds, profiles = True, False

    def __init__(self, assignment: Assignment, folder: Path) -> None:
        self.assignment, self.folder, self.observation = assignment, folder, Observation()
        self._collector = Collector(
            folder / "logs", attach=False, speak=False, profiles=self.profiles, listener=self
        )
        # Lines move when a script is patched, but it still opens its inputs in the same order.
        self._inputs: dict[tuple[WatchedLoop, int | None, str], int] = {}
        self._lengths: dict[WatchedLoop, int | None] = {}  # the steps in a pass, if they are stated
        self._next_look, self._process = 0.0, os.getpid()

    def run(self) -> NoReturn:
        self.prepare()
        self.end(script_ended=True, failed=bool(self.assignment.script.run()))

    def prepare(self) -> None:
        self._collector.hook()

    def conclude(self) -> None:
        pass

    def data_for(self, loop: WatchedLoop, data: Any, *, steps: int | None = None, at_once: int = 1) -> Any:
        if not _is_stream(data):
            return data
        length = _length(data)
        self._lengths[loop] = steps or length
        # One line may read the training set and then the validation set.
        key = (loop, length, repr(getattr(data, "element_spec", None)))
        number = self._inputs.setdefault(key, len(self._inputs))
        return self.replacement(number, data, 0 if steps else at_once)

    def replacement(self, number: int, data: Any, at_once: int) -> Any:
        """`at_once` elements make a step. 0: the loop ends its passes by itself."""
        return data

    def before_step(self, loop: WatchedLoop) -> None:
        now, wanted = time.perf_counter(), self.assignment.wanted
        if now < self._next_look or (ledger := self._collector.ledger(now, finished=False)) is None:
            return
        self._next_look, training = now + _LOOK_EVERY_S, self._training()
        seconds = pace.seconds_in(ledger.periods)
        # A loop that does little with its elements only counts them, unless its model runs in the background.
        trains = training.rank > Rank.READS or ledger.training.model_step_s or seconds > wanted.longest_s / 2
        may_end = trains and (loop is training or seconds >= wanted.longest_s)
        if may_end and pace.has_enough(ledger, wanted, self._length()):
            self.end()

    def fit_ended(self) -> None:
        self.end(script_ended=True)

    def end(self, *, script_ended: bool = False, failed: bool = False) -> NoReturn:
        try:
            if os.getpid() == self._process:  # A forked child may also come this way.
                if ledger := self._collector.ledger(time.perf_counter(), finished=script_ended):
                    began = self._collector.watcher.account.origin + ledger.setup_s
                    self.observation.training_began = time.time() - (time.perf_counter() - began)
                    self.observation.pace = pace.pace_of(
                        ledger, self.assignment.wanted, self._length(), self._loops(ledger)
                    )
                self.conclude()
                (self.folder / OBSERVATION).write_bytes(pickle.dumps(self.observation))
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            with contextlib.suppress(Exception):
                sys.stderr.flush()
            os._exit(failed)

    def _training(self) -> WatchedLoop:
        assert self._collector.watcher.account.training is not None
        return self._collector.watcher.account.training.loop

    def _length(self) -> int | None:
        """A graph's loop is not the one that made its iterator."""
        return self._lengths.get(self._training(), ENDLESS if ENDLESS in self._lengths.values() else None)

    def _loops(self, ledger: Ledger) -> dict[int, int | None]:
        watcher, training = self._collector.watcher, self._training()
        start, end = (
            watcher.account.origin + ledger.setup_s,
            watcher.account.origin + ledger.periods[-1].end_s,
        )
        uncounted = training.timed and ledger.periods[-1].epoch > 1  # Its calls are not its elements.
        return {
            number: watcher.pass_steps.get(loop, 0 if uncounted else None)
            for (loop, *_), number in self._inputs.items()
            if loop is training or loop.validates or start <= (loop.last_read_end or 0.0) <= end + 1e-5
        }


class Diagnosing(Timing):
    """The diagnosis is made here, where the patched sources can be read."""

    profiles = True

    def prepare(self) -> None:
        self._started_in = os.getcwd()
        self._collector.start()

    def conclude(self) -> None:
        from tfdata_doctor.diagnosis import diagnose

        self._collector.stop()
        os.chdir(self._started_in)
        try:
            if self._collector.path:
                diagnosis = diagnose(self._collector.path)
                self.observation.pipelines = tuple(diagnosis.pipelines)
                self.observation.data_faults = diagnosis.data_faults
                self.observation.summary = (diagnosis.job or diagnosis.pipelines[0]).summary
        except TfdataDoctorError as error:
            self.observation.summary = str(error)


class Feeding(Timing):
    """Gives each loop its first batch again and again, which shows the pace if input cost nothing."""

    def prepare(self) -> None:
        super().prepare()
        self._batches: dict[int, Any] = {}

    def replacement(self, number: int, data: Any, at_once: int) -> Any:
        import tensorflow as tf

        steps, length = self.assignment.loops.get(number), _length(data)
        can_repeat = isinstance(data, tf.data.Dataset) or _is_keras_dataset(data)
        if number not in self.assignment.loops or not can_repeat or (steps == 0 and not length):
            return data
        if number not in self._batches:
            self._batches[number] = tf.data.Dataset.from_tensors(next(iter(data)))
        return self._batches[number].repeat(length or (steps or 0) * at_once or None)

    def conclude(self) -> None:
        if not self._batches or self._batches.keys() != self.assignment.loops.keys():
            self.observation.pace = None  # It is no ceiling: a loop read its real data.
        elif (timed := self.observation.pace) and timed.epochs:
            # One slow epoch would make the ceiling too low, and end the search too soon.
            self.observation.pace = timed._replace(
                epochs=(statistics.median(timed.epochs),) * len(timed.epochs)
            )


class Checking(Timing):
    """Samples each loop's data under fixed seeds."""

    def prepare(self) -> None:
        super().prepare()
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

    def before_step(self, loop: WatchedLoop) -> None:
        pass

    def replacement(self, number: int, data: Any, at_once: int) -> Any:
        if number in self.assignment.loops and number not in self._sampled:
            self._sampled.add(number)
            self._sample(data, (self.assignment.loops[number] or 0) * max(at_once, 1) or None)
            if len(self._sampled) == len(self.assignment.loops):
                self.end()
        return data

    def _sample(self, data: Any, steps: int | None) -> None:
        from tfdata_doctor.trials.script.sampling import sample_of

        state = self._random_state()
        sample = sample_of(data, _length(data), self.assignment.wanted.least_s, steps)
        self.observation.samples.append(
            sample._replace(random=sample.random or state != self._random_state())
        )

    def _random_state(self) -> bytes:
        own = [generator.bit_generator.state for generator in self._generators]
        return pickle.dumps([random.getstate(), np.random.get_state(), own])


def _is_keras_dataset(data: Any) -> bool:
    return hasattr(data, "on_epoch_end")  # a PyDataset or a Sequence


def _is_stream(data: Any) -> bool:
    return hasattr(data, "element_spec") or _is_keras_dataset(data)


def _length(data: Any) -> int | None:
    if not _is_keras_dataset(data):
        stated: Any = getattr(data, "cardinality", ENDLESS - 1)  # A distributed dataset has it as a property.
        count = int(stated() if callable(stated) else stated)
        return count if count >= ENDLESS else None
    return (data.num_batches or ENDLESS) if hasattr(data, "num_batches") else len(data)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)


def main(folder: Path) -> NoReturn:
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    assignment: Assignment = pickle.loads((folder / ASSIGNMENT).read_bytes())
    kinds = {"time": Timing, "diagnose": Diagnosing, "ceiling": Feeding, "check": Checking}
    kinds[assignment.purpose](assignment, folder).run()


if __name__ == "__main__":
    # The script takes over the name `__main__`, so the trial lives in a module of its own name.
    from tfdata_doctor.trials.script import trial_process

    trial_process.main(Path(sys.argv[1]))
