"""Profile a window of `Model.fit`, in Keras 3 and in tf-keras."""

from __future__ import annotations

import atexit
import os
import pickle
from typing import TYPE_CHECKING, Any

from tfdata_doctor.collect.failures import has_tensorflow, only_warn, require_tensorflow
from tfdata_doctor.collect.job import Job
from tfdata_doctor.collect.source.recovery import live_datasets, recover_sites
from tfdata_doctor.errors import TfdataDoctorError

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
        self._job: Job | None = None
        self._running = False
        self._supports_tf_logs = True  # Or tf-keras would wait for each step's metrics.

    @property
    def diagnosis(self) -> Diagnosis:
        """The diagnosis of the last `fit`. Raises TfdataDoctorError if there is none."""
        if self._job is None or self._job.answer is None:
            raise TfdataDoctorError(
                "There is no diagnosis. Run fit with this callback, and read its warnings."
            )
        diagnosis: Diagnosis = pickle.loads(self._job.answer.pickled)
        return diagnosis

    def on_train_begin(self, logs: Any = None) -> None:
        self.on_train_end()
        self._job = None
        with only_warn("This fit is not profiled"):
            self._job = Job(self._logdir, recovered=recover_sites(live_datasets()))
            self._job.start()
            self._running = True
            atexit.register(self.on_train_end)  # Keras calls no hook when `fit` fails.

    def on_train_end(self, logs: Any = None) -> None:
        if self._job and self._running:
            self._running = False
            atexit.unregister(self.on_train_end)
            self._job.stop()

    # tf-keras asks these of every callback, also of one that derives from Keras 3's class.
    def _implements_train_batch_hooks(self) -> bool:
        return False

    _implements_test_batch_hooks = _implements_predict_batch_hooks = _implements_train_batch_hooks
