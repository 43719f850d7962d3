"""Time the freeing of iterators. It waits for the pipeline's threads, and for what they are reading."""

import functools
import itertools
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

# The autotuner's thread starts at the first read, and sleeps 20 ms, then twice as long each time, up to a
# minute. Its first wake-ups are left out: they lie too close together to be told from any other moment.
_WAKE_UPS_S = tuple(0.02 * (2**sleeps - 1) for sleeps in range(5, 13))
_LONGEST_SLEEP_S = 60.0
_EARLY_S, _LATE_S = 0.01, 0.05  # Its clock counts milliseconds, and it works a little between sleeps.
_SHORTEST_S = 0.02


class Teardown(NamedTuple):
    start: float
    end: float
    first_read: float | None

    @property
    def overslept(self) -> bool:
        """TensorFlow wakes the autotuner just before it tells it to stop. If that thread is quick enough, it
        goes back to sleep, and the teardown ends only when it wakes by itself."""
        if self.first_read is None or self.end - self.start < _SHORTEST_S:
            return False
        age_s = self.end - self.first_read + _EARLY_S
        if age_s > _WAKE_UPS_S[-1]:
            age_s = _WAKE_UPS_S[-1] + (age_s - _WAKE_UPS_S[-1]) % _LONGEST_SLEEP_S
        return any(0 <= age_s - wake_up_s <= _EARLY_S + _LATE_S for wake_up_s in _WAKE_UPS_S)


@dataclass
class _Life:
    first_read: float | None = None


class _Token:
    """An iterator's last attribute, and so the last to be freed."""


_Stamps = deque[tuple[float, _Life]]


class Teardowns:
    def __init__(self) -> None:
        self._starts: _Stamps = deque(maxlen=1)
        self._ends: _Stamps = deque(maxlen=1)
        self._key = f"_tfdata_doctor_teardown_{id(self)}"

    def watch(self, iterator: Any) -> None:
        if self._key not in vars(iterator):
            life, token = _Life(), _Token()
            start = weakref.ref(iterator, _stamp(self._starts, life))
            vars(iterator)[self._key] = (life, start, weakref.ref(token, _stamp(self._ends, life)), token)

    def reading(self, iterator: Any) -> None:
        watched = getattr(iterator, "__dict__", {}).get(self._key)
        if watched and watched[0].first_read is None:
            watched[0].first_read = time.perf_counter()

    def take(self, before: float) -> Teardown | None:
        """The last one, once, if it had ended by then."""
        if self._ends and self._starts and self._starts[0][0] <= self._ends[0][0] <= before:
            (start, life), (end, _) = self._starts.pop(), self._ends.pop()
            return Teardown(start, end, life.first_read)
        return None


def _stamp(stamps: _Stamps, life: _Life) -> Callable[[Any], object]:
    """Runs no Python code. A signal's handler would run within that, and what it raised would be dropped."""
    moments = zip(iter(time.perf_counter, None), itertools.repeat(life))
    return functools.partial(next, map(stamps.append, moments))
