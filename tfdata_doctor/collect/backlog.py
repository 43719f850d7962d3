"""What the hooks have timed, and the account has yet to book.

A model's step leaves the CPU's caches cold, and Python then runs many times slower. So in a steady loop the
hooks only append to this, and the steps are booked together a few times a second.
"""

import time
from collections import deque
from collections.abc import Hashable
from typing import Any

from tfdata_doctor.collect.accounting.time_account import Wait
from tfdata_doctor.collect.window.watched_loop import WatchedLoop

_SHAPED_PARTS = 8

# A step begins; a read begins, ends, or finds the end of the data; Keras unpacks an element;
# an iterator has been made, or freed.
STEP, READ, GOT, ENDED, UNPACKED, MADE, FREED = range(7)


class Backlog:
    def __init__(self) -> None:
        # Each with its start and end, what it waited for, and the shape of its element.
        self.events: deque[tuple[int, float, float, Wait, Hashable]] = deque()
        self.close()

    def close(self) -> None:
        # It takes the steps of this loop and of the iterator with this id, for so long and so many.
        self.loop: WatchedLoop | None = None
        self.iterator = self.room = 0
        self.until = 0.0
        self.shapes = True  # whether elements' shapes are worth a look

    def takes_step(self) -> bool:
        """Note that a step begins, unless it is time to catch up."""
        now = time.perf_counter()
        if now > self.until or self.room <= 0:
            return False
        self.room -= 1
        self.events.append((STEP, now, now, Wait.ELEMENT, None))
        return True

    def add(self, event: int, start: float, kind: Wait = Wait.ELEMENT, element: Any = None) -> None:
        """It ends now."""
        end = time.perf_counter()
        self.events.append((event, start, end, kind, _shape_of(element) if self.shapes else None))

    @property
    def newest(self) -> float:
        try:
            return self.events[-1][2]
        except IndexError:  # Another thread may empty it at any time.
            return 0.0


def _shape_of(element: Any) -> Hashable:
    if isinstance(element, dict):
        element = list(element.values())
    if isinstance(element, tuple | list):
        return tuple([_shape_of(part) for part in element[:_SHAPED_PARTS]])
    if hasattr(element, "_shape_tuple"):  # Far quicker than `shape`.
        return element._shape_tuple()  # type: ignore[no-any-return]
    shape = getattr(element, "shape", None)
    return shape if isinstance(shape, tuple) else None
