"""Watch whatever trains in this process between `start` and `stop`."""

import os
from collections.abc import Callable, Sequence

from tfdata_doctor import units
from tfdata_doctor.collect.answers import Answer, Answers, analyze_command
from tfdata_doctor.collect.background import Background
from tfdata_doctor.collect.controller import Controller
from tfdata_doctor.collect.failures import warn
from tfdata_doctor.collect.hooks import Hooks
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.output import say
from tfdata_doctor.collect.recording import ProfilerBusyError, Take
from tfdata_doctor.collect.source.sites import Site
from tfdata_doctor.collect.store import Store
from tfdata_doctor.collect.window.plan import Plan
from tfdata_doctor.collect.window.policy import Kept, WindowPolicy


class Job:
    """Raises TfdataDoctorError if the logdir is unusable. Any later failure is only a warning."""

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        plan: Plan | None = None,
        *,
        recovered: Sequence[Site] = (),
        attach: bool = True,
        speak: bool = True,
        when_answered: Callable[[], None] = lambda: None,
    ) -> None:
        self.answer: Answer | None = None
        self._store = Store(Logdir(logdir), recovered)
        self._attach, self._speak, self._when_answered = attach, speak, when_answered
        self._untold: str | None = None  # how much the profile holds, until it is reported
        self._answers = Answers()
        self._speaker = Background("answers", lambda error: warn("The profile has no diagnosis", error))
        self._controller = Controller(WindowPolicy(plan or Plan()), self, _warn_of_profiler)
        self._hooks = Hooks(self._controller)
        self._process = os.getpid()

    @property
    def path(self) -> str | None:
        """What to give `diagnose`. None while nothing is stored."""
        return self._store.folder

    def start(self) -> None:
        self._hooks.install()

    def stop(self) -> None:
        if os.getpid() != self._process:  # A forked child also comes this way.
            return
        self._hooks.uninstall()
        self._controller.close()
        self.settle()
        self._speaker.submit(self._store.logdir.close)
        self._speaker.close()
        if self.path is None:
            say("warning", f"Nothing was profiled: {self._why_nothing()}")

    def keep(self, take: Take, kept: Kept) -> None:
        self._store.keep(take, kept)
        self._untold = f"{units.plural(kept.steps, 'step')} ({units.milliseconds(1000 * take.seconds)})"
        if not kept.complete:
            self._untold += ", perhaps of warm-up: the loop ended before the window did"

    def settle(self) -> None:
        extent, self._untold = self._untold, None
        if extent and (folder := self.path):
            self._store.settle()
            if self._speak:
                self._speaker.submit(lambda: self._report(extent, folder))

    def _report(self, extent: str, folder: str) -> None:
        self._answers.announce(f"Profiled {extent}. To see this again: {analyze_command(folder)}")
        try:
            self.answer = self._answers.ask(folder, folder if self._attach else None)
            self._answers.show(self.answer)
        finally:
            self._when_answered()

    def _why_nothing(self) -> str:
        if self._controller.failure:
            return "the profile could not be recorded or saved, for the reason in the warning above."
        if self._controller.blocked:
            return "another profiler was running all the time. Point `tfdata-doctor analyze` at its logdir."
        if not self._hooks.saw_tensorflow:
            return "the script never imported TensorFlow. If it starts other processes, run their script."
        return (
            "no loop over a tf.data dataset was recorded. "
            "If there is one, put `with tfdata_doctor.profile(logdir):` around a few of its steps."
        )


def _warn_of_profiler(error: Exception) -> None:
    if isinstance(error, ProfilerBusyError):
        say("note", "Another profiler is running. Profiling will start once it has stopped.")
    else:
        warn("Profiling has stopped, and the script carries on", error)
