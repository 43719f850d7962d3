"""Start and stop the profiler as a policy says, on a thread of our own, and pass on what is worth keeping."""

import time
from collections.abc import Callable
from typing import Protocol

from tfdata_doctor.collect.background import Background
from tfdata_doctor.collect.recording import ProfilerBusyError, Recording, Take
from tfdata_doctor.collect.window.policy import Action, Kept, WindowPolicy
from tfdata_doctor.collect.window.watched_loop import WatchedLoop


class Keeper(Protocol):
    def keep(self, take: Take, kept: Kept) -> None:
        """Store the best take so far, in place of the one before."""

    def settle(self) -> None:
        """The take that was stored last is final."""


class Controller:
    def __init__(
        self, policy: WindowPolicy, keeper: Keeper, warn: Callable[[Exception], None], *, yields: bool = True
    ) -> None:
        """`warn` is told of the first failure, and of the first time that another profiler is in the way."""
        self.policy = policy
        self.failure: Exception | None = None
        self.blocked: ProfilerBusyError | None = None
        self._keeper = keeper
        self._warn = warn
        self._yields = yields
        self._recording: Recording | None = None
        self._closed = False
        self._storage = Background("storage", self._fail)  # A slow disk must not hold a step up.
        self._profiler = Background("profiler", self._fail, tick=self._act)

    def step(self, loop: WatchedLoop) -> None:
        """A step of `loop` is about to begin."""
        now = time.perf_counter()
        if not self._closed and self.policy.is_due(loop, now):
            self._profiler.call(lambda: self._act(loop))
            now = time.perf_counter()
        self.policy.count_step(loop, now)

    def leave(self, loop: WatchedLoop) -> None:
        """A timed loop is known to have ended."""
        self._profiler.submit(lambda: self.policy.leave(loop))
        self._profiler.call(self._act)

    def close(self) -> None:
        """Keep what is being recorded, and wait until all is stored."""
        self._closed = True
        self._profiler.submit(self._stop)
        self._profiler.close()
        self._storage.close()

    def _act(self, loop: WatchedLoop | None = None) -> None:
        if self.failure:
            self._stop()
        while not self._closed:
            growth = self._recording.memory_growth_bytes if self._recording else 0
            match self.policy.next_action(time.perf_counter(), loop, growth):
                case Action.START:
                    self._start()
                    return
                case Action.STOP:
                    self._stop()
                case Action.SETTLE:
                    self._storage.submit(self._keeper.settle)
                case _:
                    return

    def _start(self) -> None:
        try:
            self._recording = Recording(lambda: self._profiler.call(self._give_way), background=self._yields)
        except ProfilerBusyError as error:
            self.policy.postpone(time.perf_counter())
            if not self.blocked:
                self._warn(error)
            self.blocked = error
        else:
            self.policy.started(self._recording.start)

    def _give_way(self) -> None:
        self._stop()
        self.policy.postpone(time.perf_counter())

    def _stop(self) -> None:
        recording, self._recording = self._recording, None
        if recording and self.failure:
            recording.abandon()
        elif recording:
            take = recording.stop()
            if kept := self.policy.stopped(time.perf_counter(), take):
                self._storage.submit(lambda: self._keeper.keep(take, kept))

    def _fail(self, error: Exception) -> None:
        first, self.failure, self._closed = self.failure is None, self.failure or error, True
        if first:
            self._warn(error)
