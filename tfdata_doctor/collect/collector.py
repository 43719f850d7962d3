"""Watch whatever trains in this process between `start` and `stop`."""

import ast
import os
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfdata_doctor import garbage, machine, units
from tfdata_doctor.calls.recording import naming
from tfdata_doctor.calls.recording.sites import Site, source_files
from tfdata_doctor.calls.recording.user_files import FOLDER
from tfdata_doctor.collect.answers import Answers, analyze_command
from tfdata_doctor.collect.background import Background
from tfdata_doctor.collect.controller import Controller
from tfdata_doctor.collect.hooks.iterators import TfdataHooks
from tfdata_doctor.collect.hooks.keras_fit import KerasHooks
from tfdata_doctor.collect.listener import Listener
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.profiler_session import ProfilerBusyError
from tfdata_doctor.collect.store import Store
from tfdata_doctor.collect.watcher import Watcher
from tfdata_doctor.collect.window.policy import WindowPolicy
from tfdata_doctor.collect.window.schedule import Schedule
from tfdata_doctor.collect.window_notes import WindowNotes
from tfdata_doctor.context import DataUse
from tfdata_doctor.failures import warn
from tfdata_doctor.ledger import Ledger
from tfdata_doctor.notices import say
from tfdata_doctor.replacements import Replacements
from tfdata_doctor.thresholds import FIRM_STEPS

_TICK_S = 0.2
_LEDGER_INTERVALS_S = (1.0, 30.0)  # Between these, a tenth of the job's age.
_CHECK_INTERVALS_S = (30.0, 1800.0)  # Between these, the job's age: has the answer changed?
_FIRST_ANSWER_S = 3.0  # of training, for a job that can have no window
# Diagnosing takes a core, which would show in a window, or in a pace that is yet to be timed.
_LONGEST_DELAY_S = 6.0
_LARGEST_BUFFER_BYTES = 4 * 2**30  # If the growth is the profiler's after all, more could not be saved.


class Collector:
    """Raises TfdataDoctorError if the logdir is unusable. Any later failure is only a warning."""

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        plan: Schedule | None = None,
        *,
        recovered: Sequence[Site] = (),
        attach: bool = True,
        speak: bool = True,
        verbose: bool = False,
        log_wait: bool = False,
        profiles: bool = True,
        listener: Listener | None = None,
    ) -> None:
        """Without `profiles`, it keeps only the ledger."""
        self.path: str | None = None  # what to give `diagnose`, once there is something
        self._store = Store(Logdir(logdir), recovered)
        self.answers = Answers(verbose)
        self._attach, self._speak, self._profiles = attach, speak, profiles
        self._settled = 0  # the windows that an answer has been planned for
        self._answer_due: float | None = None
        self._ledger_due = 0.0
        self._checked: DataUse | None = None
        self._faults: set[tuple[str, str]] = set()  # those that have been told
        self._ledger_written = threading.Event()
        self._ledger_written.set()
        self._process = os.getpid()
        self._stopping = self._was_ended = False
        self._patches = Replacements()
        self.watcher = watcher = Watcher(listener)
        self._keras = KerasHooks(watcher, self._patches, log_wait=log_wait)
        self._tfdata = TfdataHooks(watcher, self._keras, self._patches)
        self._notes = WindowNotes(watcher, self._amend)
        buffer_bytes = min(machine.memory().available_bytes // 4, _LARGEST_BUFFER_BYTES)
        policy = WindowPolicy(plan or Schedule(), buffer_bytes, rests=True)
        self._controller = Controller(policy, self._store, _warn_of_profiler, self._notes)
        self._controller.closed = not profiles
        watcher.controller = self._controller
        self._speaker = Background(
            "answers", lambda error: warn("There is no diagnosis", error), self._tick, _TICK_S
        )

    def start(self) -> None:
        naming.start()
        self.hook()

    def hook(self) -> None:
        when_imported, keras = self._patches.when_imported, self._keras
        # Its parser fails if another thread parses during a collection, and watching brings those on.
        if sys.version_info < (3, 11, 8):
            self._patches.replace(ast, "parse", garbage.uncollected())
        when_imported("tensorflow", self._tfdata.install)
        when_imported("keras.src.trainers.epoch_iterator", keras.install_iterator)
        for package in ("keras", "tf_keras"):
            when_imported(f"{package}.src.callbacks", keras.install_callbacks)
            if self.watcher.listener.feeds:
                when_imported(package, keras.install_fit)

    def unhook(self) -> None:
        self._patches.undo()

    def stop(self) -> None:
        if os.getpid() != self._process or self._stopping:  # A forked child also comes this way.
            return
        now, self._stopping = time.perf_counter(), True
        self.unhook()
        naming.stop()
        self.answers.cancel()
        self._speaker.submit(lambda: self._finish(now))
        self._speaker.submit(self._store.logdir.close)
        self._speaker.close()

    def _amend(self, facts: dict[str, Any]) -> None:
        self._controller.storage.submit(lambda: self._store.amend(facts))

    def _announce(self) -> None:
        if self._speak and not self._settled and (last := next(reversed(self._store.windows.values()), None)):
            steps, seconds = last.training_steps + last.validation_steps, last.end_s - last.start_s
            extent = f"{units.plural(steps, 'step')} ({units.duration(seconds)})"
            self.answers.say("note", f"Profiled {extent}. See: {analyze_command(self._store.logdir.path)}")

    def _tick(self) -> None:
        now, account = time.perf_counter(), self.watcher.account
        if self._stopping or (training := account.training) is None:
            return
        self._tell_faults()
        age_s = now - account.origin
        if now >= self._ledger_due and self._ledger_written.is_set():
            self._ledger_due = now + _between(_LEDGER_INTERVALS_S, age_s / 10)
            self._ledger_written = self._controller.storage.submit(self._write_ledger)
        if (settled := len(self._store.settled)) > self._settled:
            self._announce()
            self._settled, self._answer_due = settled, min(now, self._answer_due or now)
        if self._answer_due is None:
            seen_enough = account.steady_s >= _FIRST_ANSWER_S and account.steady_steps >= FIRM_STEPS
            self._answer_due = now if seen_enough and not training.loop.reader.uses_tfdata else None
        elif self._speak and not self._was_ended:
            crowded = not self._notes.has_spare_core
            busy = crowded or self._notes.is_timing or self._controller.policy.in_window
            if now >= self._answer_due + busy * _LONGEST_DELAY_S:
                self._answer_due = now + _between(_CHECK_INTERVALS_S, age_s)
                self._controller.storage.call(self._write_ledger)
                account.diagnosing = crowded
                try:
                    self._answer(final=False)
                finally:
                    account.diagnosing = False

    def _data_use(self) -> DataUse | None:
        training = self.watcher.account.training
        return self.watcher.readings.use(training.loop if training else None)

    def _tell_faults(self) -> None:
        """At once, since the rest of the job may be wasted."""
        use = self._data_use() if self._speak else None
        if use is None or (self._checked and self._checked.readings == use.readings):
            return
        from tfdata_doctor.rules.data_faults import data_faults

        self._checked = use
        for fault in data_faults(use, patches=False):
            if (fault.rule, fault.source) not in self._faults:
                self._faults.add((fault.rule, fault.source))
                self.answers.say("warning", f"{fault.rule} at {fault.source}. {fault.effect} {fault.advice}")

    def ledger(self, now: float, *, finished: bool) -> Ledger | None:
        """The job's times so far, without its windows."""
        watcher = self.watcher
        if watcher.account.training is None or watcher.failed:
            return None
        with watcher.lock:
            watcher.catch_up()
            snapshot = watcher.account.snapshot(now)
        return snapshot.ledger(self._store.logdir.host, finished=finished)

    def _write_ledger(self, finished_at: float | None = None) -> None:
        logdir, finished = self._store.logdir, finished_at is not None and not self._was_ended
        if (ledger := self.ledger(finished_at or time.perf_counter(), finished=finished)) is None:
            return
        windows = list(self._store.windows.values())
        # One that ended before training began shows a preview, or a loop that prepares the data.
        windows = [window for window in windows if window.end_s > ledger.setup_s] or windows
        labels = {site.label for loop in (ledger.training, ledger.validation) if loop for site in loop.sites}
        files = source_files([site for site in naming.named_sites() if site.call.label in labels])
        ledger = replace(ledger, windows=tuple(windows), paging_s=round(self._notes.paging_s, 6))
        ledger = replace(ledger, memory_available_bytes=machine.memory().available_bytes)
        self.watcher.readings.check_files()
        logdir.add_ledger(replace(ledger, folder=FOLDER, files=files, data=self._data_use()))
        self.path = logdir.job_folder

    def _finish(self, now: float) -> None:
        self._notes.finish_timing()
        self._controller.close()
        try:
            self._write_ledger(now)
        finally:
            training = self.watcher.account.training
            could_profile = self._profiles and (training is None or training.loop.reader.uses_tfdata)
            if could_profile and not self._store.windows:
                say("warning", f"Nothing was profiled: {self._why_nothing()}")
        self._announce()
        self._tell_faults()
        has_news = training and (self._store.windows or self._faults or training.steps >= FIRM_STEPS)
        if self._speak and has_news and not self._was_ended:
            self._answer(final=True)

    def _answer(self, *, final: bool) -> None:
        logdir = self._store.logdir
        beside = next(map(logdir.run_folder, self._store.windows), logdir.job_folder)
        try:
            self.answers.give(
                self.path or self._store.folder or beside, beside if self._attach else None, final=final
            )
        finally:
            self._was_ended = not self._stopping and self.watcher.listener.answered()

    def _why_nothing(self) -> str:
        if self._controller.failure:
            return "the profile could not be recorded or saved, for the reason in the warning above."
        if self._controller.blocked:
            return "another profiler was running all the time. Point `tfdata-doctor analyze` at its logdir."
        if self.watcher.account.training:
            return "a loop over a dataset was traced, but it read nothing while the script ran."
        no_loop = (
            "this process ran no loop that tfdata-doctor knows. It knows loops over a tf.data dataset, and "
            "Keras's fit with any kind of data."
        )
        if "tensorflow" in sys.modules:
            return no_loop
        return f"{no_loop} If the script starts other processes, run their script instead."


def _between(limits: tuple[float, float], seconds: float) -> float:
    return min(max(seconds, limits[0]), limits[1])


def _warn_of_profiler(error: Exception) -> None:
    if isinstance(error, ProfilerBusyError):
        say("note", "Another profiler is running. Profiling will start once it has stopped.")
    else:
        warn("Profiling has stopped, and the script carries on", error)
