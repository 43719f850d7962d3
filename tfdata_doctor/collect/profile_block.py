"""Profile a block of the user's code."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfdata_doctor.collect.failures import explain, only_warn, require_tensorflow
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.recording import Recording, interrupt_background_recording
from tfdata_doctor.collect.source import naming
from tfdata_doctor.collect.source.recovery import live_datasets, recover_sites
from tfdata_doctor.collect.store import Store, analyze_command, attach_report, diagnose_run
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.report.terminal import tell

if TYPE_CHECKING:
    from tfdata_doctor.diagnosis import Diagnosis

# The profiler keeps every event in memory, and cannot save more than 2 GB.
_LONGEST_S = 120.0
_MAX_GROWTH_BYTES = 2**30
_GROWTH_GRACE_S = 10.0  # A model that allocates its weights is not the profiler's doing.
_GUARD_INTERVAL_S = 0.5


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
    capture = Capture()
    block = None
    with contextlib.ExitStack() as stack:
        with _noting_failure(capture, "This block is not profiled"):
            stack.enter_context(naming.naming())
            block = _Block(Logdir(logdir))
        try:
            yield capture
        finally:
            if block is not None:
                with _noting_failure(capture, "This block has no diagnosis"):
                    folder = block.finish()
                    capture._outcome = diagnosis = diagnose_run(folder)
                    tell("note", f"Saved a profile. To see its diagnosis: {analyze_command(folder)}")
                    attach_report(diagnosis, folder)


@contextlib.contextmanager
def _noting_failure(capture: Capture, consequence: str) -> Iterator[None]:
    with only_warn(consequence):
        try:
            yield
        except Exception as error:
            capture._outcome = f"{consequence}: {explain(error)}"
            raise


class _Block:
    def __init__(self, logdir: Logdir) -> None:
        self._store = Store(logdir, recover_sites(live_datasets()))
        self._lock = threading.Lock()
        self._ended = threading.Event()
        interrupt_background_recording()
        self._recording = Recording(lambda: self._end_early("the block starts a profiler of its own"))
        threading.Thread(target=self._guard, name="tfdata-doctor-guard", daemon=True).start()

    def finish(self) -> str:
        self._end()
        if self._store.folder is None:
            raise TfdataDoctorError("Its profile could not be saved.")
        return self._store.folder

    def _end(self) -> None:
        with self._lock:
            if not self._ended.is_set():
                self._ended.set()
                take = self._recording.stop()
                try:
                    self._store.save(take)
                finally:
                    take.discard()

    def _end_early(self, reason: str) -> None:
        with only_warn("The profile could not be saved"):
            tell("warning", f"The profile covers only the first {self._recording.seconds:.1f} s: {reason}.")
            self._end()

    def _guard(self) -> None:
        baseline = 0
        while not self._ended.wait(_GUARD_INTERVAL_S):
            seconds, used = self._recording.seconds, self._recording.memory_growth_bytes
            if seconds < _GROWTH_GRACE_S:
                baseline = used
            elif seconds > _LONGEST_S or used - baseline > _MAX_GROWTH_BYTES:
                self._end_early("a longer one could use up the memory. Put fewer steps in the block")
