"""Steps that have been timed, but not yet booked.

A model's step leaves the CPU's caches cold, and Python then runs many times slower. So in a steady loop the
hooks only append to this, and the steps are booked together a few times a second.
"""

import time
from collections import deque
from collections.abc import Hashable
from typing import Any

from tfdata_doctor.collect.window.watched_loop import WatchedLoop

_SHAPED_PARTS = 8


# A batch of Keras begins, a read begins (and in any other loop a step with it), a read ends or raises,
# or Keras unpacks the element that it has read.
STEP, READ, GOT, FAILED, UNPACKED = range(5)


class Backlog:
    __slots__ = ("events", "iterator", "loop", "room", "shapes", "until")

    def __init__(self) -> None:
        self.events: deque[tuple[int, float, Hashable]] = deque()
        # It takes the events of this loop and of the iterator with this id, for so long and so many steps.
        self.loop: WatchedLoop | None = None
        self.iterator = self.room = 0
        self.until = 0.0
        self.shapes = True  # whether elements' shapes are worth a look

    def takes(self, event: int) -> bool:
        """Note that a step or a read begins, unless it is time to catch up."""
        now = time.perf_counter()
        if now > self.until or self.room <= 0:
            return False
        self.room -= 1
        self.events.append((event, now, None))
        return True

    def got(self, element: Any) -> None:
        event = FAILED if element is None else GOT
        self.events.append((event, time.perf_counter(), shape_of(element) if self.shapes else None))

    @property
    def newest(self) -> float:
        try:
            return self.events[-1][1]
        except IndexError:  # Another thread may empty it at any time.
            return 0.0

    def close(self) -> None:
        self.loop, self.iterator, self.room = None, 0, 0


def shape_of(element: Any) -> Hashable:
    if isinstance(element, dict):
        element = list(element.values())
    if isinstance(element, tuple | list):
        return tuple([shape_of(part) for part in element[:_SHAPED_PARTS]])
    if hasattr(element, "_shape_tuple"):  # Far quicker than `shape`.
        return element._shape_tuple()  # type: ignore[no-any-return]
    shape = getattr(element, "shape", None)
    return shape if isinstance(shape, tuple) else None
