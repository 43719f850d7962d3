"""End a script from outside, for `run --stop`, and help one that ended early to exit."""

import contextlib
import ctypes
import gc
import os
import sys
import threading
import time

# A loop inside a graph never returns to Python, where an exception could reach it.
_DELIVERY_S = 3.0
# A script may swallow the exception, or hang on its way out.
_CLEAN_UP_S = 30.0

_delivered = threading.Event()


class _Stop(SystemExit):
    def __init__(self) -> None:
        super().__init__(0)
        _delivered.set()


def stop_script() -> None:
    """Raise SystemExit in the main thread, so that its `finally` blocks run. Failing that, just exit."""
    threading.Thread(target=_exit_anyway, name="tfdata-doctor-stop", daemon=True).start()
    main = threading.main_thread()
    if threading.current_thread() is main:
        raise _Stop
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(main.ident or 0), ctypes.py_object(_Stop))


def release_iterators() -> None:
    """Stop the pipelines' threads. One that calls Python during shutdown aborts or hangs the process."""
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator
    from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator

    for kind in (OwnedIterator, OwnedMultiDeviceIterator):
        for found in gc.get_referrers(kind):
            if type(found) is kind:
                vars(found).clear()


def _exit_anyway() -> None:
    if _delivered.wait(_DELIVERY_S):
        time.sleep(_CLEAN_UP_S)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)
