"""Time what one more row adds to a piece of work, cheaply, and on a machine that may be busy."""

import time
from collections.abc import Callable

from tfdata_doctor.failures import only_warn

_ALLOWED_NS = 20_000_000  # for a script or a cell. After that, no more timings begin.
_LONGEST_CALL_NS = 2_000_000  # A profile shows the work of a longer one well.
_ENOUGH_NS = 1_000_000  # A difference that stands out from the noise.
_ENOUGH_BYTES = 2**20
_RUNS = 3


class RowTimer:
    _spent_ns = 0

    def row_ns(self, prepare: Callable[[int], Callable[[], object]], row_bytes: int) -> float | None:
        """`prepare` gives the work on that many rows. The fixed cost of a call cancels in the difference."""
        with only_warn(None):  # The user's function may fail on a batch of some size.
            if self._spent_ns > _ALLOWED_NS or (one_ns := self._least_ns(prepare, 1)) > _LONGEST_CALL_NS:
                return None
            for count in (4, 16, 64, 256, 1024):
                more_ns = self._least_ns(prepare, count) - one_ns
                if more_ns > _ENOUGH_NS or count * row_bytes > _ENOUGH_BYTES:
                    break
            return max(more_ns, 1) / (count - 1)
        return None

    def _least_ns(self, prepare: Callable[[int], Callable[[], object]], count: int) -> int:
        """Other processes add to the wall time, and this one's other threads to its CPU time."""
        times = []
        for _ in range(_RUNS):
            work, wall_ns, cpu_ns = prepare(count), time.perf_counter_ns(), time.process_time_ns()
            work()
            cpu_ns, wall_ns = time.process_time_ns() - cpu_ns, time.perf_counter_ns() - wall_ns
            times.append(min(cpu_ns or wall_ns, wall_ns))  # On Windows, CPU time moves in steps of 16 ms.
        self._spent_ns += sum(times)
        return min(times)
