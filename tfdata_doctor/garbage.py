"""Look at what belongs to other threads without a garbage collection in between.

Up to Python 3.11 one can start at any allocation, inside the interpreter's own code. Its finalizers let other
threads run, which may then end or free what that code is reading, and Python crashes or hangs.
"""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

_turn = threading.RLock()  # Or the first of our threads to finish would end the other's pause.


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    with _turn:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


if hasattr(os, "register_at_fork"):  # A child that began in a pause would never collect.
    os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)
