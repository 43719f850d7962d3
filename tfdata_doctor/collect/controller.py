"""Follow a script's loops, and decide when to start and stop the profiler.

Warm-up is recorded too, in short trials. They show how long and how large a step is, and the best of them
is the profile if the script ends before its window does. Steps start recordings and end windows, so that
a window holds whole steps. A watcher thread does the rest, since no step may ever come.
"""

import contextlib
import enum
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from tfdata_doctor.collect.counting import count_steps
from tfdata_doctor.collect.failures import only_warn
from tfdata_doctor.collect.recording import ProfilerBusyError, Recording, Take
from tfdata_doctor.collect.window.plan import FIRM_STEPS, Pace, Plan
from tfdata_doctor.collect.window.watched_loop import Loop, Rank
from tfdata_doctor.report.terminal import tell

_WATCH_INTERVAL_S = 0.05
_TRIAL_STEPS = 100
_TRIAL_S = 2.0
_LONGEST_TRIAL_S = 64.0
_LONGEST_IDLE_TRIAL_S = 8.0
_SMALL_TRIAL_BYTES = 4 * 2**20
_TRIAL_MEMORY_BYTES = 64 * 2**20
_PEEK_STEPS = 2
_BUSY_RETRY_S = 0.5
# How long a loop that only reads must go on before it counts as the script's main loop.
_BARE_LOOP_S = 10.0
# How long to keep looking for a loop that was traced but has not run: compiling can take minutes.
_TIMED_SEARCH_S = 600.0


class Keeper(Protocol):
    def keep(self, take: Take, steps: int, *, complete: bool) -> None:
        """Store the best take so far, in place of the one before."""

    def report(self) -> None:
        """The take that was stored last is final."""


class _Phase(enum.Enum):
    WAITING = enum.auto()  # for a loop, or for a better one than was recorded
    WARMING = enum.auto()
    WINDOW = enum.auto()
    CLOSED = enum.auto()


class Session:
    def __init__(
        self, plan: Plan, keeper: Keeper, *, when_reported: Callable[[], None] = lambda: None
    ) -> None:
        self._plan = plan
        self._keeper = keeper
        self._when_reported = when_reported
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._watcher: threading.Thread | None = None
        self._phase = _Phase.WAITING
        self._seen: set[Loop] = set()
        self._loop = self._recorded_loop = Loop()
        self._recording: Recording | None = None
        self._steps = self._steps_before_loop = self._steps_before_recording = 0
        self._only_count_until = 0  # the step at which a warm-up of a given length ends
        self._loop_start = self._last_step = self._retry_at = 0.0
        self._trial_s = _TRIAL_S
        self._pace: Pace | None = None
        self._wants_trial = True
        self._best: tuple[int, bool, int] | None = None
        self._window_rank = -1
        self._unreported = False
        self._report_at: float | None = None
        self.was_blocked = False  # by another profiler
        self.may_be_over = False  # until the next step; False while the loop may be stalled on its input

    @property
    def wants_steps(self) -> bool:
        return self._phase is not _Phase.CLOSED and self._window_rank < Rank.FIT

    @property
    def wants_other_loops(self) -> bool:
        """False once only Keras's `fit` could give a better window."""
        return self._phase is not _Phase.CLOSED and (
            self._window_rank < Rank.WORKS or self._phase is not _Phase.WAITING
        )

    def step(self, loop: Loop) -> None:
        """A step of `loop` is about to begin. For a timed loop: it has been traced, and may soon run."""
        if self._steps < self._only_count_until and loop is self._loop:
            self._steps += 1
            return
        now = self._last_step = time.perf_counter()
        self.may_be_over = False
        if loop not in self._seen:
            with self._turn():
                self._follow(loop)
        if self._steps == self._steps_before_loop + 1:
            self._loop_start = now  # The first step traces and compiles, and warms nothing up.
        # While the watcher saves a trial, training goes on; unless the user counts on exact steps.
        if self._step_is_a_turning_point(now):
            with self._turn(wait=self._plan.warmup is not None) as ours:
                if ours:
                    self._advance(at_step=True)
        self._steps += not self._loop.timed

    def _step_is_a_turning_point(self, now: float) -> bool:
        """A quick look without the lock, since this runs at every step."""
        recording, phase = self._recording, self._phase
        if phase is _Phase.WINDOW and recording is not None:
            return self._window_is_full(recording)
        return phase is _Phase.WARMING and (
            self._wants_trial
            or self._plan.is_warm(self._steps - self._steps_before_loop, now - self._loop_start)
        )

    def leave(self, loop: Loop) -> None:
        """A timed loop is known to have ended."""
        with self._turn() as ours:
            if ours and loop is self._loop and self._phase is not _Phase.CLOSED:
                self._end_recording()
                self._phase = _Phase.WAITING

    def close(self) -> None:
        """The script is over: report the best that there is."""
        self._when_reported = lambda: None
        with self._turn() as ours:
            if ours:
                self._end_recording()
                self._phase = _Phase.CLOSED
                self._report()

    @contextlib.contextmanager
    def _turn(self, *, wait: bool = True) -> Iterator[bool]:
        if os.getpid() != self._process:  # A forked child has no profiler of its own.
            self._phase = _Phase.CLOSED
            yield False
        elif not self._lock.acquire(blocking=wait):
            yield False
        else:
            try:
                with only_warn("Profiling has stopped, and the script carries on"):
                    try:
                        yield True
                    except Exception:
                        self._phase = _Phase.CLOSED
                        recording, self._recording = self._recording, None
                        if recording:
                            recording.abandon()
                        raise
            finally:
                self._lock.release()

    def _follow(self, loop: Loop) -> None:
        self._seen.add(loop)
        if self._phase is _Phase.CLOSED:
            return
        if self._recording and not self._belongs_with_recording(loop):
            self._end_recording()
        if self._phase is _Phase.WINDOW or loop.highest_rank <= self._window_rank:
            return
        self._loop = loop
        self._report_at = None
        self._pace, self._trial_s, self._wants_trial = None, _TRIAL_S, True
        self._warm_up()
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="tfdata-doctor-watcher", daemon=True)
            self._watcher.start()

    def _belongs_with_recording(self, loop: Loop) -> bool:
        """Is the new loop the validation of the recorded one, rather than the real thing after a preview?"""
        steps = self._steps - self._steps_before_recording
        needed = FIRM_STEPS if self._phase is _Phase.WINDOW else _PEEK_STEPS + 1
        alike = self._recorded_loop.rank == loop.highest_rank
        return alike and (self._loop.timed or (steps >= needed and not loop.timed))

    def _warm_up(self) -> None:
        self._phase = _Phase.WARMING
        self._steps_before_loop = self._steps
        self._only_count_until = 0
        self._loop_start = time.perf_counter()

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_INTERVAL_S)
            with self._turn():
                self._advance(at_step=False)
                if self._phase in (_Phase.WAITING, _Phase.CLOSED) and self._report_at is None:
                    self._watcher = None
                    return

    def _advance(self, *, at_step: bool) -> None:
        between_steps = at_step or self._loop.timed
        if self._phase is _Phase.WARMING:
            # Saving a trial would hold a step up, so that is the watcher's job where it can be.
            if self._trial_is_over() and (not at_step or self._plan.warmup is not None):
                self._end_recording()
            if self._recording is None and between_steps and self._phase is _Phase.WARMING:
                self._begin_recording()
        elif self._phase is _Phase.WINDOW and self._recording is not None:
            if (between_steps and self._window_is_full(self._recording)) or self._plan.is_too_large(
                self._recording.seconds, self._recording.memory_growth_bytes
            ):
                self._end_recording(full=True)
            elif not self._loop.timed and self._silence_s() > self._plan.patience_s(
                self._pace, self.may_be_over
            ):
                self._end_recording()
        elif self._report_at is not None and self._last_step > self._report_at:
            self._report()

    def _silence_s(self) -> float:
        return time.perf_counter() - self._last_step

    def _is_warm(self) -> bool:
        steps = self._steps - self._steps_before_loop
        if self._loop.timed and self._pace and not self._wants_trial:
            steps += int(self._silence_s() / self._pace.step_s)
        return self._plan.is_warm(steps, time.perf_counter() - self._loop_start)

    def _trial_is_over(self) -> bool:
        if self._recording is None:
            return False
        seconds = self._recording.seconds
        if seconds >= self._trial_s:
            return True
        if seconds >= _TRIAL_S and self._recording.memory_growth_bytes > _TRIAL_MEMORY_BYTES:
            return True
        steps = self._steps - self._steps_before_recording
        return not self._loop.timed and (steps >= _TRIAL_STEPS or self._is_warm())

    def _window_is_full(self, recording: Recording) -> bool:
        if self._loop.timed:
            return self._plan.is_full_by_time(recording.seconds, self._pace)
        steps = self._steps - self._steps_before_recording
        return self._plan.is_full(steps, recording.seconds, self._pace)

    def _begin_recording(self) -> None:
        warm = self._is_warm()
        if self._loop.timed and self._pace is None and self._silence_s() > _TIMED_SEARCH_S:
            self._phase = _Phase.WAITING
        elif (warm or self._wants_trial) and time.perf_counter() >= self._retry_at:
            try:
                self._recording = Recording(self._give_way, background=True)
            except ProfilerBusyError:
                self._retry_at = time.perf_counter() + _BUSY_RETRY_S
                if not self.was_blocked:
                    tell("note", "Another profiler is running. Profiling will start once it has stopped.")
                self.was_blocked = True
                return
            self._recorded_loop = self._loop
            self._steps_before_recording = self._steps
            self._phase = _Phase.WINDOW if warm else _Phase.WARMING

    def _give_way(self) -> None:
        with self._turn() as ours:
            if ours:
                self._end_recording()
                self._retry_at = time.perf_counter() + _BUSY_RETRY_S

    def _end_recording(self, *, full: bool = False) -> None:
        recording, self._recording = self._recording, None
        if recording is None:
            return
        was_window = self._phase is _Phase.WINDOW
        self._phase = _Phase.WARMING
        steps = self._steps - self._steps_before_recording
        take = recording.stop()
        try:
            # A timed window runs its full time even if the loop ends, and then holds far fewer steps.
            expected = take.seconds / self._pace.step_s if self._loop.timed and self._pace else 0
            steps = self._measure(take, steps)
            filled = full and steps > expected / 2
            complete = was_window and (filled or steps >= FIRM_STEPS)
            self._offer(take, steps, complete)
        finally:
            take.discard()
        if complete:
            self._conclude()
        elif was_window and self._loop.timed:
            self._pace, self._wants_trial = None, True
            self._warm_up()
        elif self._plan.warmup is not None and not (self._wants_trial or self._loop.timed):
            self._only_count_until = self._steps_before_loop + self._plan.warmup

    def _measure(self, take: Take, steps: int) -> int:
        """Learn the pace from a take, and return its number of steps."""
        size = take.xplane.stat().st_size
        first_event_s: float | None = 0.0
        if self._loop.timed:
            steps, first_event_s = count_steps(take.xplane)
            self._steps += steps
            if first_event_s is not None:
                self._last_step = time.perf_counter()
        if steps and first_event_s is not None:
            self._pace = Pace(max(take.seconds - first_event_s, 1e-3) / steps, size / steps)
        self._wants_trial = steps < FIRM_STEPS
        # Slow steps need longer trials, which are safe as long as they stay small.
        if self._wants_trial and size < _SMALL_TRIAL_BYTES:
            longest_s = _LONGEST_IDLE_TRIAL_S if first_event_s is None else _LONGEST_TRIAL_S
            self._trial_s = min(2 * self._trial_s, longest_s)
        return steps

    def _offer(self, take: Take, steps: int, complete: bool) -> None:
        rank = self._recorded_loop.rank if steps > _PEEK_STEPS or complete else -1
        merit = (rank, complete, steps)
        if steps and (self._best is None or (merit > self._best and not self._repeats_window(rank))):
            self._keeper.keep(take, steps, complete=complete)
            self._best, self._unreported = merit, True

    def _repeats_window(self, rank: int) -> bool:
        return Rank.READS <= rank <= self._window_rank

    def _conclude(self) -> None:
        self._phase = _Phase.WAITING
        self._window_rank = max(self._window_rank, self._recorded_loop.rank)
        if self._window_rank > Rank.READS:
            self._report()
        else:
            self._report_at = time.perf_counter() + _BARE_LOOP_S

    def _report(self) -> None:
        self._report_at = None
        if self._unreported:
            self._unreported = False
            self._keeper.report()
            self._when_reported()
