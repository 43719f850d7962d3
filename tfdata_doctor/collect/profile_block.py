"""Profile a block of the user's code."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfdata_doctor.calls.recording import naming
from tfdata_doctor.calls.recording.recovery import live_datasets, recover_sites
from tfdata_doctor.collect.answers import analyze_command
from tfdata_doctor.collect.background import Background
from tfdata_doctor.collect.controller import Controller
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.profiler_session import interrupt_background_recording
from tfdata_doctor.collect.store import Store
from tfdata_doctor.collect.window.block_policy import BlockPolicy
from tfdata_doctor.collect.window.watched_loop import WatchedLoop
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.failures import explain, only_warn, require_tensorflow, warn
from tfdata_doctor.notices import say

if TYPE_CHECKING:
    from tfdata_doctor.diagnosis import Diagnosis


class Capture:
    """What `profile` yields."""

    def __init__(self) -> None:
        self._outcome: Diagnosis | str = "The block is still running. Read .diagnosis after the with block."

    @property
    def diagnosis(self) -> Diagnosis:
        """The diagnosis of the block. Raises TfdataDoctorError, with the reason, if there is none."""
        if isinstance(self._outcome, str):
            raise TfdataDoctorError(self._outcome)
        return self._outcome


@contextlib.contextmanager
def profile(logdir: str | os.PathLike[str]) -> Iterator[Capture]:
    """Profile a `with` block into a TensorBoard logdir, and diagnose it.

    If profiling fails, a warning says why and the block runs all the same.
    """
    require_tensorflow()
    block = _Block()
    with contextlib.ExitStack() as stack:
        stack.callback(block.thread.close)
        with only_warn("Stages will have no source lines"):
            stack.enter_context(naming.naming())
        stack.callback(block.thread.submit, block.finish)
        block.thread.call(lambda: block.start(logdir))
        yield block.capture


class _Block:
    def __init__(self) -> None:
        self.capture = Capture()
        self.thread = Background("block", self._fail)
        self._policy = BlockPolicy()
        self._controller: Controller | None = None

    def start(self, logdir: str | os.PathLike[str]) -> None:
        self._store = Store(Logdir(logdir), recover_sites(live_datasets()))
        interrupt_background_recording()
        self._controller = Controller(self._policy, self._store, self._fail, yields=False)
        self._controller.step(WatchedLoop())

    def finish(self) -> None:
        if self._controller is None:
            return
        if (seconds := self._policy.seconds) is not None:
            reason = "a longer one could use up the memory. Put fewer steps in the block"
            reason = reason if self._policy.too_long else "the block starts a profiler of its own"
            say("warning", f"The profile covers only the first {seconds:.1f} s: {reason}.")
        self._controller.close()
        self._store.logdir.close()
        if folder := self._store.folder:
            from tfdata_doctor.diagnosis import diagnose
            from tfdata_doctor.report.attach import attach

            self.capture._outcome = diagnosis = diagnose(folder)
            say("note", f"Saved a profile. To see its diagnosis: {analyze_command(folder)}")
            say(*attach(diagnosis, folder))

    def _fail(self, error: Exception) -> None:
        self.capture._outcome = f"This block has no diagnosis: {explain(error)}"
        warn("This block has no diagnosis", error)
