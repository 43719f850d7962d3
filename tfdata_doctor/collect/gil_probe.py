"""On Linux, a thread that wakes can tell whether another had the GIL."""

import os
import random
import sys
import threading
import time

_MOST_WAKINGS = 12
_LONGEST_SLEEP_S = 0.005
_AT_ONCE_S = 1e-5
_HALF_A_TICK_S = 5e-7  # Python cuts its switch interval down to whole microseconds.

_chance = random.Random()  # The script's own draws must not move on.
_turn = threading.Lock()
_scripts_interval_s: list[float] = []  # while ours is in its place


def times_blocked(sleep_s: float) -> int:
    """The sleep blocks once; queueing for the GIL blocks again. Queueing for a core does not count."""
    import resource

    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    time.sleep(sleep_s)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before


def interrupt_python() -> bool:
    """Wake at random until another thread has the GIL, and take it at once. False: none had."""
    if not _turn.acquire(blocking=False):
        return False
    try:
        _scripts_interval_s.append(sys.getswitchinterval())
        sys.setswitchinterval(_AT_ONCE_S + _HALF_A_TICK_S)
        return any(times_blocked(_chance.uniform(0, _LONGEST_SLEEP_S)) > 1 for _ in range(_MOST_WAKINGS))
    finally:
        _restore_interval()
        _turn.release()


def _restore_interval() -> None:
    """Unless the script has set another meanwhile."""
    if _scripts_interval_s and abs(sys.getswitchinterval() - _AT_ONCE_S) < _HALF_A_TICK_S:
        sys.setswitchinterval(_scripts_interval_s[0] + _HALF_A_TICK_S)
    _scripts_interval_s.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_interval)
