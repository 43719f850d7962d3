"""Free an iterator on a thread of its own while the script waits, and time that.

TensorFlow wakes the iterator's autotuner just before it tells it to stop. If the freeing thread is preempted
in between, the autotuner goes back to sleep for up to a minute, and the script with it. That befalls a thread
that has just used the CPU, as the script's has for our bookkeeping, and not one that has been asleep.

The script waits as it would have, so a file cache's lock and a buffer's memory are gone when it goes on.
"""

import atexit
import ctypes
import functools
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

_TOKEN = "_tfdata_doctor_teardown"
_RESOURCES = ("_iterator_resource", "_iterators")  # of a plain iterator, and of a distributed one

# Python's own locks run signal handlers while they wait, and in a finalizer what those raise is dropped.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_release_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))

_living: dict[int, tuple["weakref.ref[_Token]", list[Any]]] = {}  # by lock


class _Token:
    """An iterator's last attribute, and so the last to be freed."""


def take_over(iterator: Any, report: Callable[[float], object]) -> None:
    """`report` is called at the end of the teardown with its start, before the script goes on."""
    attributes, lock = vars(iterator), _new_lock()
    resources = [attributes.get(name) for name in _RESOURCES]
    dropped: queue.SimpleQueue[None] = queue.SimpleQueue()

    def free() -> None:
        dropped.get()
        start = time.perf_counter()
        try:
            resources.clear()
            report(start)
        finally:
            _living.pop(lock, None)
            _release(lock)

    _acquire(lock, 1)
    threading.Thread(target=free, name="tfdata-doctor-teardown", daemon=True).start()
    # Three calls in a row with no Python code between them, in which a signal's handler could run.
    wake_and_wait = zip(
        map(dropped.put, [None]), map(_acquire, [lock], [1]), map(_free_lock, [lock]), strict=True
    )
    token = _Token()
    _living[lock] = (weakref.ref(token, functools.partial(next, wake_and_wait)), resources)
    attributes[_TOKEN] = token


@atexit.register
def _hand_back() -> None:
    """Our threads do not run while Python shuts down, so nothing may wait for them then."""
    while _living:
        _living.popitem()[1][1].clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_living.clear)
