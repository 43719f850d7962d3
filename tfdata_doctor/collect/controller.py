"""Start and stop the profiler as a policy says, on a thread of our own, and pass on what is worth keeping."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tfdata_doctor.collect.background import Background
from tfdata_doctor.collect.profiler_session import ProfilerBusyError, Recording
from tfdata_doctor.collect.store import Store
from tfdata_doctor.collect.window.policy import ANY_LOOP, Action, WindowPolicy
from tfdata_doctor.collect.window.watched_loop import WatchedLoop

if TYPE_CHECKING:
    from tfdata_doctor.collect.window_notes import WindowNotes


class Controller:
    def __init__(
        self,
        policy: WindowPolicy,
        store: Store,
        warn: Callable[[Exception], None],
        notes: "WindowNotes | None" = None,
    ) -> None:
        """`warn` is told of the first failure, and of the first time that another profiler is in the way."""
        self.policy = policy
        self.failure: Exception | None = None
        self.blocked: ProfilerBusyError | None = None
        self._store, self._warn, self._notes = store, warn, notes
        self._recording: Recording | None = None
        self.closed = False
        self.storage = Background("storage", self._fail)  # A slow disk must not hold a step up.
        self._profiler = Background("profiler", self._fail, tick=self._tick)

    def step(self, loop: WatchedLoop | None, *, counts: bool = True) -> bool:
        """The script is between two steps, of `loop` if one is given. Return whether it had to wait."""
        now, known = time.perf_counter(), loop or ANY_LOOP
        if due := not self.closed and self.policy.is_due(known, now):
            self._profiler.call(lambda: self._act(known))
            now = time.perf_counter()
        if counts:
            self.policy.count_step(known, now)
        return due

    def leave(self, loop: WatchedLoop) -> None:
        """A timed loop is known to have ended."""
        self._profiler.submit(lambda: self.policy.leave(loop))
        self._profiler.call(self._act)

    def close(self) -> None:
        """Keep what is being recorded, and wait until all is stored."""
        self.closed = True
        self._profiler.submit(self._stop)
        self._profiler.close()
        self.storage.close()

    def _tick(self) -> None:
        self._act()
        if self._notes:
            self._notes.tick()

    def _act(self, loop: WatchedLoop | None = None) -> None:
        if self.failure:
            self._stop()
        while not self.closed:
            growth = self._recording.memory_growth_bytes if self._recording else 0
            match self.policy.next_action(time.perf_counter(), loop, growth):
                case Action.START:
                    self._start()
                    return
                case Action.STOP:
                    self._stop()
                case Action.SETTLE:
                    self.storage.submit(self._store.settle)
                case _:
                    return

    def _start(self) -> None:
        try:
            self._recording = Recording(lambda: self._profiler.call(self._give_way), background=True)
        except ProfilerBusyError as error:
            self.policy.postpone(time.perf_counter())
            if not self.blocked:
                self._warn(error)
            self.blocked = error
        else:
            self.policy.started(self._recording.start)
            if self._notes:
                self._notes.opened(self._recording.start)

    def _give_way(self) -> None:
        self._stop()
        self.policy.postpone(time.perf_counter())

    def _stop(self) -> None:
        recording, self._recording = self._recording, None
        if recording and self.failure:
            recording.abandon()
        elif recording:
            trace = recording.stop()
            kept = self.policy.stopped(time.perf_counter(), trace)
            noted = self._notes.closed(trace, kept) if self._notes else trace
            if kept and noted:
                self.storage.submit(lambda: self._store.keep(noted))

    def _fail(self, error: Exception) -> None:
        first, self.failure, self.closed = self.failure is None, self.failure or error, True
        if first:
            self._warn(error)
