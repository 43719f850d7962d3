"""Choose the windows of a job from its steps.

Warm-up is recorded too, in short trials. They show how long and how large a step is, and the best of them
is the profile if the script ends before its window does. Steps start and end recordings, so that a window
holds whole steps. The passing of time does the rest, since no step may ever come.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from tfdata_doctor.collect.profiler_session import RecordedTrace
from tfdata_doctor.collect.window.schedule import TARGET_BYTES, Schedule, StepCost
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop
from tfdata_doctor.ledger import COMPILING_STEPS
from tfdata_doctor.thresholds import FIRM_STEPS

_TRIAL_STEPS = 100
_TRIAL_S = (2.0, 64.0)  # Between these, as long as warm-up has lasted: slow steps need longer trials.
_TRIAL_MEMORY_BYTES = 4 * TARGET_BYTES  # An event takes about five times its saved size.
_PEEK_STEPS = 2
_BUSY_RETRY_S = 0.5
# How long a loop that only reads must go on before it counts as the script's main loop.
_BARE_LOOP_S = 10.0
# How long to keep looking for a loop that was traced but has not run: compiling can take minutes.
_TIMED_SEARCH_S = 600.0
_MOST_IDLE_STEPS = 1000

ANY_LOOP = WatchedLoop()  # for a moment between steps that begins no loop


class Action(enum.Enum):
    START = enum.auto()
    STOP = enum.auto()
    SETTLE = enum.auto()  # the profile that was kept last is final


class Extent(NamedTuple):
    """Of a recording that is better than any that it would replace."""

    steps: int
    complete: bool


@dataclass
class _WarmUp:
    loop: WatchedLoop
    first_step: int
    start: float
    wants_trial: bool = True
    rests_until: float = 0.0


@dataclass
class _Running:
    loop: WatchedLoop
    first_step: int
    start: float
    schedule: Schedule | None  # None for a trial
    further: bool = False
    full: bool = False
    is_too_large: bool = False
    growth: int = 0  # of the process's memory, in bytes
    early_growth: int = 0  # in its first steps, in which a model makes its weights


class WindowPolicy:
    def __init__(self, schedule: Schedule, buffer_bytes: int = 0, *, rests: bool = False) -> None:
        """`buffer_bytes` of growth during a read are taken to be the pipeline's, as when a shuffle fills.

        With `rests`, a ledger gets the time to see the loop's pace without the profiler.
        """
        self._schedule, self._buffer_bytes, self._rests = schedule, buffer_bytes, rests
        self._seen: set[WatchedLoop] = {ANY_LOOP}
        self._warm_up: _WarmUp | None = None
        self._running: _Running | None = None
        self._pace: StepCost | None = None
        self._steps = 0
        self._last_step = self._retry_at = 0.0
        self._best: tuple[int, bool, int] | None = None
        self._window_rank = -1
        self._settle_after: float | None = None
        self.wants_another = False  # a further window, from the next step on
        self.length = 1  # of a further window, in usual lengths
        self.may_be_over = False  # until the next step; False while the loop may be stalled on its input
        # Once a slow start has been recorded, the ledger times the next one without the profiler.
        self.has_slow_start = self.pass_begins = False

    @property
    def has_window(self) -> bool:
        """The first window is taken, and no other is in preparation."""
        return self._window_rank >= 0 and self._warm_up is None and self._settle_after is None

    @property
    def is_free(self) -> bool:
        return self._running is None and self.has_window

    @property
    def in_window(self) -> bool:
        return bool((running := self._running) and running.schedule)

    @property
    def in_further_window(self) -> bool:
        return (running := self._running) is not None and running.further

    @property
    def idle_steps(self) -> int:
        """How many steps may pass before `is_due` must be asked again."""
        running, warm_up = self._running, self._warm_up
        if running or (warm_up and (warm_up.wants_trial or self._schedule.warmup is None)):
            return 0
        left = (
            (self._schedule.warmup or 0) - (self._steps - warm_up.first_step) if warm_up else _MOST_IDLE_STEPS
        )
        return min(left, _MOST_IDLE_STEPS)

    def is_due(self, loop: WatchedLoop, now: float) -> bool:
        """A quick look that changes nothing, since it runs before every step."""
        return loop not in self._seen or self._choose(now, at_step=True) is not None

    def count_step(self, loop: WatchedLoop, now: float) -> None:
        """A step begins. For a timed loop: it has been traced, and may soon run."""
        self._last_step, self.may_be_over = now, False
        if (warm_up := self._warm_up) and self._steps == warm_up.first_step + 1:
            warm_up.start = now  # The first step traces and compiles, and warms nothing up.
        self._steps += not loop.timed

    def next_action(self, now: float, loop: WatchedLoop | None = None, growth: int = 0) -> Action | None:
        """Ask again after each action. `loop` is about to take a step; `growth` is the recording's memory."""
        if running := self._running:
            running.growth = growth
            if self._steps - running.first_step <= COMPILING_STEPS and not running.loop.timed:
                running.early_growth = growth
        if loop is not None and loop not in self._seen:
            if running and not self._belongs(loop, running):
                return Action.STOP
            self._seen.add(loop)
            if not self.in_window and loop.highest_rank > self._window_rank:
                self._warm_up = _WarmUp(loop, self._steps, now)
                self._pace = self._settle_after = None
                self.has_slow_start = False
        action = self._choose(now, at_step=loop is not None)
        if action is Action.SETTLE:
            self._settle_after = None
        elif action is Action.STOP and running:
            running.is_too_large = self._is_too_large(running, now)
            running.full = running.is_too_large or self._is_full(running, now)
        return action

    def started(self, now: float) -> None:
        if warm_up := self._warm_up:
            schedule = self._schedule if self._is_warm(warm_up, now) else None
            self._running = _Running(warm_up.loop, self._steps, now, schedule)
        else:
            self._running = _Running(ANY_LOOP, self._steps, now, Schedule(), further=True)
        self.wants_another, self.length = False, 1

    def postpone(self, now: float) -> None:
        """Another profiler is running."""
        self._retry_at = now + _BUSY_RETRY_S
        self.wants_another = False

    def end_rest(self, now: float) -> bool:
        """A pass is about to begin. A short job may have no other, so its start must be recorded."""
        if self._warm_up is None or now >= self._warm_up.rests_until:
            return False
        self._warm_up.rests_until = 0.0
        return True

    def leave(self, loop: WatchedLoop) -> None:
        """A timed loop is known to have ended."""
        if self._warm_up and self._warm_up.loop is loop:
            self._warm_up = None

    def stopped(self, now: float, recorded: RecordedTrace) -> Extent | None:
        running, self._running = self._running, None
        assert running is not None
        steps = self._steps - running.first_step
        if running.further:
            self._settle_after = 0.0
            return Extent(steps, complete=True)
        # A timed window runs its full time even if the loop ends, and then holds far fewer steps.
        expected = recorded.seconds / self._pace.step_s if running.loop.timed and self._pace else 0
        steps = self._learn_pace(now, recorded, None if running.loop.timed else steps)
        complete = bool(running.schedule) and ((running.full and steps > expected / 2) or steps >= FIRM_STEPS)
        # A validation may fill it before any step is taken, and would do so again in every epoch.
        complete |= running.is_too_large and not running.loop.timed
        rank = running.loop.rank if steps > _PEEK_STEPS or complete else -1
        repeats_window = Rank.READS <= rank <= self._window_rank
        merit = (rank, complete, steps)
        is_best = (steps or complete) and (self._best is None or (merit > self._best and not repeats_window))
        if complete:
            self._warm_up = None
            self._window_rank = max(self._window_rank, rank)
            self._settle_after = 0.0 if self._window_rank > Rank.READS else now + _BARE_LOOP_S
        elif running.schedule and running.loop.timed and self._warm_up:
            self._pace, self._warm_up = None, _WarmUp(running.loop, self._steps, now)
        if not is_best:
            return None
        self._best = merit
        return Extent(steps, complete)

    def _choose(self, now: float, *, at_step: bool) -> Action | None:
        running, warm_up = self._running, self._warm_up
        if running:
            over = self._window_is_over if running.schedule else self._trial_is_over
            return Action.STOP if over(running, now, at_step or running.loop.timed) else None
        if warm_up:
            timed = warm_up.loop.timed
            given_up = timed and self._pace is None and now - self._last_step > _TIMED_SEARCH_S
            wanted = (at_step or timed) and (warm_up.wants_trial or self._is_warm(warm_up, now))
            wanted = wanted and (timed or not (self.has_slow_start and self.pass_begins))
            earliest = max(self._retry_at, warm_up.rests_until)
            return Action.START if wanted and not given_up and now >= earliest else None
        if self._settle_after is not None:
            return Action.SETTLE if self._last_step >= self._settle_after else None
        return Action.START if self.wants_another and at_step and now >= self._retry_at else None

    def _belongs(self, loop: WatchedLoop, running: _Running) -> bool:
        """Is the new loop the validation of the recorded one, rather than the real thing after a preview?"""
        if running.further:
            return loop.highest_rank <= self._window_rank
        enough = self._steps - running.first_step >= (FIRM_STEPS if running.schedule else _PEEK_STEPS + 1)
        return running.loop.rank == loop.highest_rank and (running.loop.timed or (enough and not loop.timed))

    def _is_warm(self, warm_up: _WarmUp, now: float) -> bool:
        steps = self._steps - warm_up.first_step
        if warm_up.loop.timed and self._pace and not warm_up.wants_trial:
            steps += int((now - self._last_step) / self._pace.step_s)
        return self._schedule.is_warm(steps, now - warm_up.start if steps != 1 else 0.0)

    def _trial_is_over(self, trial: _Running, now: float, between_steps: bool) -> bool:
        seconds, warm_up, (shortest_s, longest_s) = now - trial.start, self._warm_up, _TRIAL_S
        if warm_up is None or seconds >= longest_s:
            return True
        if seconds >= max(trial.start - warm_up.start, shortest_s) and (between_steps or self.may_be_over):
            return True
        is_large = trial.growth - trial.early_growth > _TRIAL_MEMORY_BYTES
        if between_steps and not trial.loop.timed:
            # Only memory shows the first trial's size. It may be a buffer's, so later trials ignore it.
            steps = self._steps - trial.first_step
            return steps >= _TRIAL_STEPS or self._is_warm(warm_up, now) or (is_large and not self._pace)
        return seconds >= shortest_s and is_large

    def _window_is_over(self, window: _Running, now: float, between_steps: bool) -> bool:
        assert window.schedule is not None
        if self._is_too_large(window, now) or not (window.further or self._warm_up):
            return True
        if between_steps:
            return self._is_full(window, now)
        return now - self._last_step > window.schedule.patience_s(self._pace, self.may_be_over)

    def _is_full(self, running: _Running, now: float) -> bool:
        if running.schedule is None:
            return False
        if running.loop.timed:
            return running.schedule.is_full_by_time(now - running.start, self._pace)
        if not self.length:
            return True
        steps, seconds = (
            (self._steps - running.first_step) // self.length,
            (now - running.start) / self.length,
        )
        return running.schedule.is_full(steps, seconds, self._pace)

    def _is_too_large(self, running: _Running, now: float) -> bool:
        growth = running.growth - (0 if self.may_be_over or running.loop.timed else self._buffer_bytes)
        return bool(running.schedule and running.schedule.is_too_large(now - running.start, growth))

    def _learn_pace(self, now: float, recorded: RecordedTrace, steps: int | None) -> int:
        """Return the number of steps, which is looked up in the trace if it is not known."""
        first_event_s: float | None = 0.0
        if steps is None:
            steps, first_event_s = recorded.count_steps()
            self._steps += steps
            if first_event_s is not None:
                self._last_step = now
        if steps:
            self._pace = StepCost(
                max(recorded.seconds - (first_event_s or 0), 1e-3) / steps, recorded.size / steps
            )
        if warm_up := self._warm_up:
            warm_up.wants_trial = steps < FIRM_STEPS and recorded.size < TARGET_BYTES
            if self._rests and self._pace and not (warm_up.wants_trial or warm_up.loop.timed):
                warm_up.rests_until = now + self._schedule.rest_s(self._pace)
        return steps
