"""Free an iterator on a thread of its own while the script waits, and time that.

TensorFlow wakes the iterator's autotuner just before it tells it to stop. If the freeing thread is preempted
in between, the autotuner goes back to sleep for up to a minute, and the script with it. So the freeing thread
is one that has been asleep and has a whole time slice, and on Linux the autotuner's may not preempt it.

The script waits as it would have, so a file cache's lock and a buffer's memory are gone when it goes on.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

_TOKEN = "_tfdata_doctor_teardown"
_FIRST_SLEEP_S = 0.02  # The autotuner of a younger iterator cannot oversleep by more.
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
    attributes, lock, made = vars(iterator), _new_lock(), time.perf_counter()
    resources = [attributes.get(name) for name in _RESOURCES]
    dropped: queue.SimpleQueue[None] = queue.SimpleQueue()

    def free() -> None:
        dropped.get()
        start = time.perf_counter()
        try:
            if start - made > _FIRST_SLEEP_S and sys.platform == "linux":
                _free_without_preemption(resources)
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


def _free_without_preemption(resources: list[Any]) -> None:
    """An iterator's threads start after ours. A batch thread keeps its CPU share, but waits for its turn."""
    _reschedule_newer_threads(os.SCHED_OTHER, os.SCHED_BATCH)
    time.sleep(1e-4)  # for a new time slice
    resources.clear()
    _reschedule_newer_threads(os.SCHED_BATCH, os.SCHED_OTHER)


def _reschedule_newer_threads(old: int, new: int) -> None:
    """Only where the process has the usual policy. A thread may have ended, and a sandbox may forbid this."""
    with contextlib.suppress(OSError):
        threads = os.listdir("/proc/self/task") if os.sched_getscheduler(0) == os.SCHED_OTHER else []
        for thread in map(int, threads):
            with contextlib.suppress(OSError):
                if thread > threading.get_native_id() and os.sched_getscheduler(thread) == old:
                    os.sched_setscheduler(thread, new, os.sched_param(0))


@atexit.register
def _hand_back() -> None:
    """Our threads do not run while Python shuts down, so nothing may wait for them then."""
    while _living:
        _living.popitem()[1][1].clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_living.clear)
