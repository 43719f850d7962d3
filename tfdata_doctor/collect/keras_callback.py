"""Profile a window of `Model.fit`, in Keras 3 and in tf-keras."""

from __future__ import annotations

import atexit
import os
from typing import TYPE_CHECKING, Any

from tfdata_doctor.collect.controller import Session
from tfdata_doctor.collect.failures import has_tensorflow, only_warn, require_tensorflow
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.source.recovery import live_datasets, recover_sites
from tfdata_doctor.collect.store import Reporter
from tfdata_doctor.collect.window.plan import Plan
from tfdata_doctor.collect.window.watched_loop import Loop, Rank
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.report.terminal import tell

if TYPE_CHECKING:
    from tfdata_doctor.diagnosis import Diagnosis

_Callback: Any = object
if has_tensorflow():
    import tensorflow as tf

    _Callback = tf.keras.callbacks.Callback


class KerasCallback(_Callback):
    """Skips warm-up, profiles a window of steps into `logdir`, and prints the diagnosis.

    If profiling fails, a warning says why and training goes on.
    """

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        require_tensorflow()
        super().__init__()
        self._logdir = os.fspath(logdir)
        self._loop = Loop(Rank.FIT)
        self._session: Session | None = None
        self._reporter: Reporter | None = None
        self._supports_tf_logs = True  # Or tf-keras would wait for each step's metrics.

    @property
    def diagnosis(self) -> Diagnosis:
        """The diagnosis of the last `fit`. Raises TfdataDoctorError if there is none."""
        if self._reporter is None or self._reporter.diagnosis is None:
            raise TfdataDoctorError(
                "There is no diagnosis. Run fit with this callback, and read its warnings."
            )
        return self._reporter.diagnosis

    def on_train_begin(self, logs: Any = None) -> None:
        self._close()
        self._reporter = None
        with only_warn("This fit is not profiled"):
            self._reporter = Reporter(Logdir(self._logdir), recover_sites(live_datasets()))
            self._session = Session(Plan(), self._reporter)
            atexit.register(self._close)  # Keras calls no hook when `fit` fails.

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._session is not None and self._session.wants_steps:
            self._session.step(self._loop)

    def on_test_begin(self, logs: Any = None) -> None:
        if self._session is not None:
            self._session.may_be_over = True

    def on_train_end(self, logs: Any = None) -> None:
        session = self._session
        self._close()
        if session and session.was_blocked and self._reporter and self._reporter.folder is None:
            tell("warning", "This fit was not profiled: another profiler was running all the time.")

    def _close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            atexit.unregister(self._close)
            session.close()

    # tf-keras asks these of every callback, also of one that derives from Keras 3's class.
    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        return False
