"""One window over a whole `with` block, cut short only to protect memory."""

from tfdata_doctor.collect.window.policy import Action, Extent, Recorded, WindowPolicy
from tfdata_doctor.collect.window.schedule import Schedule
from tfdata_doctor.collect.window.watched_loop import WatchedLoop

# The profiler keeps every event in memory, and cannot save more than 2 GB.
_LONGEST_S = 120.0
_MAX_GROWTH_BYTES = 2**30
_GROWTH_GRACE_S = 10.0  # A model that allocates its weights is not the profiler's doing.


class BlockPolicy(WindowPolicy):
    def __init__(self) -> None:
        super().__init__(Schedule())
        self._start: float | None = None
        self._baseline = 0
        self.seconds: float | None = None  # that were recorded, once the window has ended
        self.too_long = False

    def next_action(self, now: float, loop: WatchedLoop | None = None, growth: int = 0) -> Action | None:
        if self._start is None:
            return Action.START if loop else None
        if self.seconds is not None:
            return None
        if now - self._start < _GROWTH_GRACE_S:
            self._baseline = growth
        self.too_long = now - self._start > _LONGEST_S or growth - self._baseline > _MAX_GROWTH_BYTES
        return Action.STOP if self.too_long else None

    def started(self, now: float) -> None:
        self._start = now

    def stopped(self, now: float, recorded: Recorded) -> Extent:
        self.seconds = recorded.seconds
        return Extent(0, complete=True)
