"""Time the freeing of iterators. It waits for the pipeline's threads, and for what they are reading."""

import functools
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any


class _Token:
    """An iterator's last attribute, and so the last to be freed."""


class Teardowns:
    def __init__(self) -> None:
        self._starts: deque[float] = deque(maxlen=1)
        self._ends: deque[float] = deque(maxlen=1)

    def watch(self, iterator: Any) -> None:
        token = _Token()
        start, end = weakref.ref(iterator, _stamp(self._starts)), weakref.ref(token, _stamp(self._ends))
        vars(iterator)[f"_tfdata_doctor_teardown_{id(self)}"] = (start, end, token)

    def take(self, before: float) -> tuple[float, float] | None:
        """The last one, once, if it had ended by then."""
        if self._ends and self._starts and self._starts[0] <= self._ends[0] <= before:
            return self._starts.pop(), self._ends.pop()
        return None


def _stamp(moments: deque[float]) -> Callable[[Any], object]:
    """Runs no Python code. A signal's handler would run within that, and what it raised would be dropped."""
    return functools.partial(next, map(moments.append, iter(time.perf_counter, None)))
