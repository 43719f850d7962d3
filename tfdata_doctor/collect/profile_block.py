"""Profile a block of the user's code."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfdata_doctor.calls.recording import naming
from tfdata_doctor.calls.recording.recovery import live_datasets, recover_sites
from tfdata_doctor.collect.answers import analyze_command
from tfdata_doctor.collect.background import Background
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.profiler_session import Recording, interrupt_background_recording
from tfdata_doctor.collect.store import Store
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.failures import explain, only_warn, require_tensorflow, warn
from tfdata_doctor.notices import say

if TYPE_CHECKING:
    from tfdata_doctor.diagnosis import Diagnosis

# The profiler keeps every event in memory, and cannot save more than 2 GB.
_LONGEST_S = 120.0
_MOST_GROWTH_BYTES = 2**30
_GROWTH_GRACE_S = 10.0  # A model that allocates its weights is not the profiler's doing.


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
        self._store: Store | None = None
        self._recording: Recording | None = None
        self._baseline_bytes = 0
        self.thread = Background("block", self._fail, self._protect_memory)

    def start(self, logdir: str | os.PathLike[str]) -> None:
        self._store = Store(Logdir(logdir), recover_sites(live_datasets()))
        interrupt_background_recording()
        give_way = functools.partial(self._stop, "the block starts a profiler of its own")
        self._recording = Recording(lambda: self.thread.call(give_way))

    def _protect_memory(self) -> None:
        if recording := self._recording:
            seconds, growth = recording.seconds, recording.memory_growth_bytes
            self._baseline_bytes = growth if seconds < _GROWTH_GRACE_S else self._baseline_bytes
            if seconds > _LONGEST_S or growth - self._baseline_bytes > _MOST_GROWTH_BYTES:
                self._stop("a longer one could use up the memory. Put fewer steps in the block")

    def _stop(self, early_because: str = "") -> None:
        recording, self._recording = self._recording, None
        if recording and self._store:
            if early_because:
                say(
                    "warning",
                    f"The profile covers only the first {recording.seconds:.1f} s: {early_because}.",
                )
            self._store.keep(recording.stop())

    def finish(self) -> None:
        if self._store is None:
            return
        with contextlib.closing(self._store.logdir):
            self._stop()
        if folder := self._store.folder:
            from tfdata_doctor.diagnosis import diagnose
            from tfdata_doctor.report.attach import attach

            self.capture._outcome = diagnosis = diagnose(folder)
            say("note", f"Saved a profile. To see its diagnosis: {analyze_command(folder)}")
            say(*attach(diagnosis, folder))

    def _fail(self, error: Exception) -> None:
        self.capture._outcome = f"This block has no diagnosis: {explain(error)}"
        warn("This block has no diagnosis", error)
