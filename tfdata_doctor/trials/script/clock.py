"""A trial's clock. It stands still while the autotuner oversleeps, which could pass for a gain or a loss."""

import time
from typing import Any

from tfdata_doctor.collect.accounting.teardowns import Teardowns


class Clock:
    def __init__(self) -> None:
        self._teardowns = Teardowns()
        self._overslept_s = 0.0

    def __call__(self) -> float:
        now = time.perf_counter()
        if (teardown := self._teardowns.take(now)) and teardown.overslept:
            self._overslept_s += teardown.end - teardown.start
        return now - self._overslept_s

    def reading(self, iterator: Any) -> None:
        self._teardowns.watch(iterator)
        self._teardowns.reading(iterator)
