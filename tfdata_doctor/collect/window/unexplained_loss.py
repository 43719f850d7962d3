"""Notice lost time that no window explains, and say when a further window has seen enough of it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tfdata_doctor.collect.window.schedule import FEWEST_DENSE_STEPS
from tfdata_doctor.thresholds import FIRM_STEPS

_MOST_WINDOWS, _MOST_TRIES = 4, 10
_NOTABLE = 0.05  # of the time. Steps must lose twice that, since a short stretch of them is noisy.
_SHORTEST_LOSS_S = 0.05
_STRETCH_S = 0.75
_LONGEST_HOLD = 5  # times a window's usual length, for a stall that comes seldom
_SAME_CAUSE = 2  # A window explains a wait that is up to this many times what it saw.


@dataclass(slots=True)
class Progress:
    """Of training or of validation, since the job began or since some moment."""

    steps: int = 0
    passes: int = 0
    wait_s: float = 0.0
    start_s: float = 0.0


class _Lap:
    """What a loop has done since a moment."""

    def __init__(self, progress: Progress, start: float) -> None:
        self.start, self._now, self._then = start, progress, replace(progress)

    def __call__(self) -> Progress:
        now, then = self._now, self._then
        steps, passes = max(now.steps - then.steps, 0), now.passes - then.passes
        return Progress(steps, passes, now.wait_s - then.wait_s, now.start_s - then.start_s)


class _Shown(NamedTuple):
    """The most that windows have shown of a loop's waiting."""

    wait_s: float | None = None  # for each step
    start_s: float = 0.0  # for each pass
    stall_s: float = 0.0  # now and then, among quick steps
    of_a_fill: bool = False  # It holds only until the loop's cache is full.

    def steps_beyond(self, lost: Progress) -> float:
        return max(lost.wait_s - _SAME_CAUSE * max((self.wait_s or 0) * lost.steps, self.stall_s), 0.0)


class _Laps:
    def __init__(self, progress: Progress, now: float) -> None:
        self.progress, self.shown, self.caches = progress, _Shown(), False
        self.this_pass = self.stretch = self.window = _Lap(progress, now)
        self.passes = self.passes_before_window = 0


class _Reason(NamedTuple):
    label: str
    lost: Progress  # in the pass or the stretch that gave it
    needed_s: float = 0.0  # what must be lost again, for the window to be worth keeping


class UnexplainedLoss:
    def __init__(self, progress: tuple[Progress, Progress], now: float) -> None:
        self._loops = [_Laps(one, now) for one in progress]
        self._profiled = self._loops[False]
        self._reason: _Reason | None = None
        self._kept = self._tries = 0

    @property
    def label(self) -> str | None:
        return self._reason.label if self._reason else None

    @property
    def fills_cache(self) -> bool:
        """Said of the recording that opened last."""
        return self._began_in_a_fill(self._profiled)

    def _began_in_a_fill(self, loop: _Laps) -> bool:
        under_way = loop in (self._loops[False], self._profiled)  # Otherwise a validation had ended.
        return loop.caches and loop.passes_before_window <= int(under_way) and self.label != "training"

    def begin_training(self, now: float) -> None:
        """Another loop has proved to be the training loop, and is in its first pass."""
        training, validation = self._loops
        training.this_pass.start, training.stretch = now, _Lap(training.progress, now)
        training.passes, validation.passes, self._profiled = 1, 0, training
        for loop in self._loops:
            loop.shown, loop.passes_before_window = _Shown(), 0

    def note_cache(self, validation: bool, *, caches: bool) -> None:
        self._loops[validation].caches = caches

    def before_pass(
        self, validation: bool, now: float, *, caches: bool, sees_waits: bool, free: bool
    ) -> bool:
        """Whether to open a window now, if `free`, because the loop's last pass lost time."""
        loop = self._loops[validation]
        last, needed_s = loop.this_pass(), max(_SHORTEST_LOSS_S, _NOTABLE * (now - loop.this_pass.start))
        loop.this_pass = loop.stretch = _Lap(loop.progress, now)
        loop.passes, loop.caches = loop.passes + 1, caches
        if loop.shown.of_a_fill and last.steps:
            loop.shown = _Shown()
        if not (free and last.steps):
            return False
        if not (sees_waits or validation) and loop.shown.wait_s is None:
            return self._follow(_Reason("training", last))
        lost_s = max(last.start_s - _SAME_CAUSE * loop.shown.start_s, 0.0)
        lost_s += loop.shown.steps_beyond(last) if validation else 0
        reason = _Reason("validation" if validation else "epoch start", last, needed_s / 2)
        return lost_s >= needed_s and self._follow(reason)

    def before_step(self, validation: bool, now: float, *, free: bool) -> bool:
        """Whether to open a window now, if `free`, because the loop's last steps waited."""
        loop = self._loops[validation]
        if (seconds := now - loop.stretch.start) < _STRETCH_S or (last := loop.stretch()).steps < FIRM_STEPS:
            return False
        loop.stretch = _Lap(loop.progress, now)
        # Behind `cache().repeat()`, the end of the fill shows only as a drop in the waiting.
        if loop.shown.of_a_fill and _SAME_CAUSE * last.wait_s < (loop.shown.wait_s or 0) * last.steps:
            loop.shown = _Shown()
        notable = last.wait_s >= 2 * _NOTABLE * (seconds - last.start_s)
        if not (free and notable and loop.shown.steps_beyond(last)):
            return False
        if not validation:
            return self._follow(_Reason("training" if loop.shown.wait_s is None else "slowdown", last))
        # Later validations are judged as a whole, before they begin.
        notable = loop.this_pass().wait_s >= _NOTABLE * (now - self._loops[False].this_pass.start)
        return notable and loop.passes <= 1 and not loop.caches and self._follow(_Reason("validation", last))

    def opened(self, now: float, *, further: bool, validation: bool) -> None:
        self._reason = self._reason if further else None
        self._profiled = self._loops[self.label == "validation" if further else validation]
        for loop in self._loops:
            loop.window, loop.passes_before_window = _Lap(loop.progress, now), loop.passes

    def seen(self, validation: bool) -> Progress:
        """By the recording that opened last."""
        return self._loops[validation].window()

    def length(self, validation: bool, now: float) -> int:
        """Of the further window that is open, in usual lengths, before a step of training or `validation`."""
        if self.label == "validation":
            return int(validation)
        if self._is_worth_keeping(now):
            return 1
        return 0 if self.label == "epoch start" and self.seen(False).steps > 1 else _LONGEST_HOLD

    def closed(self, now: float, *, sees_waits: bool) -> bool:
        """A full window has ended. Return whether to keep it."""
        if sees_waits and not self._is_worth_keeping(now):
            return False
        self._kept += self._reason is not None
        for loop in self._loops:
            seen, (wait_s, start_s, stall_s, _) = loop.window(), loop.shown
            of_a_fill = self._began_in_a_fill(loop)
            if not seen.steps or (of_a_fill and loop.passes > 1):
                continue
            if seen.steps >= FEWEST_DENSE_STEPS or seen.passes:
                wait_s = max(wait_s or 0, seen.wait_s / seen.steps)
            start_s = max(start_s, seen.start_s / seen.passes) if seen.passes else start_s
            loop.shown = _Shown(wait_s, start_s, stall_s, of_a_fill)
        if self._reason and self.label in ("training", "slowdown"):
            training, lost = self._loops[False], self._reason.lost
            if training.shown.steps_beyond(lost):  # The window's other steps were quick.
                training.shown = training.shown._replace(stall_s=lost.wait_s)
        return True

    def _follow(self, reason: _Reason) -> bool:
        if self._kept >= _MOST_WINDOWS or self._tries >= _MOST_TRIES:
            return False
        self._reason, self._tries = reason, self._tries + 1
        return True

    def _is_worth_keeping(self, now: float) -> bool:
        if self._reason is None:
            return True
        window = self._profiled.window
        if self.label == "epoch start":
            return window().start_s >= self._reason.needed_s
        lost_s = window().wait_s + (window().start_s if self.label == "validation" else 0)
        return lost_s >= max(_NOTABLE * (now - window.start), _SHORTEST_LOSS_S / 2)
