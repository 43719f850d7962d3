"""Profile a window of `Model.fit`, in Keras 3 and in tf-keras."""

from __future__ import annotations

import atexit
import importlib.util
import os
import pickle
import sys
from typing import TYPE_CHECKING, Any, ClassVar

from tfdata_doctor.calls.recording.recovery import live_datasets, recover_sites
from tfdata_doctor.collect.collector import Collector
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.failures import has_tensorflow, only_warn, require_keras_or_tensorflow

if TYPE_CHECKING:
    from tfdata_doctor.diagnosis import Diagnosis

_Callback: Any = object
if has_tensorflow():
    import tensorflow as tf

    _Callback = tf.keras.callbacks.Callback
elif sys.modules.get("keras") or importlib.util.find_spec("keras"):
    import keras

    _Callback = keras.callbacks.Callback


class KerasCallback(_Callback):
    """Accounts for all of a fit's time, profiles windows of it into `logdir`, and prints the diagnosis.

    With `log_wait`, each epoch's logs get `input_wait_s` and `input_wait_fraction`.
    If profiling fails, a warning says why and training goes on.
    """

    _newest: ClassVar[Collector | None] = None

    def __init__(self, logdir: str | os.PathLike[str], *, log_wait: bool = False) -> None:
        require_keras_or_tensorflow()
        super().__init__()
        self._logdir = os.fspath(logdir)
        self._collector: Collector | None = None
        self._log_wait = log_wait
        self._supports_tf_logs = True  # Or tf-keras would wait for each step's metrics.

    @property
    def diagnosis(self) -> Diagnosis:
        """The diagnosis of the last `fit`. Raises TfdataDoctorError if there is none."""
        if self._collector is None or self._collector.answers.last is None:
            raise TfdataDoctorError(
                "There is no diagnosis. Run fit with this callback, and read its warnings."
            )
        diagnosis: Diagnosis = pickle.loads(self._collector.answers.last.pickled)
        return diagnosis

    def on_train_begin(self, logs: Any = None) -> None:
        self.on_train_end()
        if (earlier := KerasCallback._newest) and earlier.path:
            earlier.stop()  # Its fit was interrupted, unless it is stopped already.
        self._collector = None
        with only_warn("This fit is not profiled"):
            recovered = recover_sites(live_datasets()) if has_tensorflow() else ()
            self._collector = Collector(self._logdir, recovered=recovered, log_wait=self._log_wait)
            self._collector.start()
            self._collector.watcher.readings.note_keras("fit")
            KerasCallback._newest = self._collector
            atexit.register(self._collector.stop)  # Keras calls no hook when `fit` fails.

    def on_train_end(self, logs: Any = None) -> None:
        if self._collector:
            atexit.unregister(self._collector.stop)
            self._collector.stop()

    # tf-keras asks these of every callback, also of one that derives from Keras 3's class.
    def _implements_train_batch_hooks(self) -> bool:
        return False

    _implements_test_batch_hooks = _implements_predict_batch_hooks = _implements_train_batch_hooks
