"""Notice lost time that no window explains, and say when a further window has seen enough of it."""

import enum
from dataclasses import dataclass, replace

from tfdata_doctor.ledger import Label
from tfdata_doctor.thresholds import FIRM_STEPS

_MOST_WINDOWS = 4
_MOST_TRIES = 10
_NOTABLE = 0.05  # of the job, for an epoch's start or a validation
_NOTABLE_IN_STEPS = 0.1
_SHORTEST_LOSS_S = 0.05
_STRETCH_S = 0.75
_SAME_CAUSE = 2  # A window explains a wait that is up to this many times what it saw.


@dataclass(slots=True)
class Progress:
    """Of training or of validation, since the job began."""

    steps: int = 0
    passes: int = 0
    wait_s: float = 0.0
    start_s: float = 0.0

    def since(self, earlier: "Progress") -> "Progress":
        return Progress(
            max(self.steps - earlier.steps, 0),
            self.passes - earlier.passes,
            self.wait_s - earlier.wait_s,
            self.start_s - earlier.start_s,
        )


class Finding(enum.Enum):
    NOT_YET = enum.auto()
    SEEN = enum.auto()
    OVER = enum.auto()  # the window has seen all that it can


@dataclass
class _Mark:
    moment: float
    progress: Progress


@dataclass
class _Lead:
    label: Label
    validation: bool
    needed_s: float = 0.0  # what must be lost again, for the window to be worth keeping
    stretch: Progress | None = None  # the steps that waited


class _Trail:
    """What the windows have shown of one loop."""

    def __init__(self, progress: Progress, now: float) -> None:
        self.progress = progress
        self.pass_mark = self.stretch = self.window = self.mark(now)
        self.wait_s = self.start_s = self.stall_s = 0.0  # per step, per pass, and now and then
        self.shown = self.of_first_pass = self.caches = False
        self.passes = 0

    def forget(self) -> None:
        self.wait_s = self.start_s = self.stall_s = 0.0
        self.shown = self.of_first_pass = False

    def mark(self, now: float) -> _Mark:
        return _Mark(now, replace(self.progress))


class Leads:
    def __init__(self, progress: tuple[Progress, Progress], now: float) -> None:
        self._trails = [_Trail(one, now) for one in progress]
        self._lead: _Lead | None = None
        self._kept = self._tries = 0
        self.fills_cache = False  # said of the recording that opened last

    @property
    def label(self) -> Label | None:
        return self._lead.label if self._lead else None

    def begin_training(self, now: float) -> None:
        """Another loop has proved to be the training loop, and is in its first pass."""
        training, validation = self._trails
        training.pass_mark.moment, training.stretch = now, training.mark(now)
        training.passes, validation.passes = 1, 0
        for trail in self._trails:
            trail.forget()

    def note_cache(self, validation: bool, *, caches: bool) -> None:
        self._trails[validation].caches = caches
        training = self._trails[False]
        if not (validation or self._lead) and training.passes <= 1:
            self.fills_cache = caches  # The first recording opens before its loop is known.

    def before_pass(
        self, validation: bool, now: float, *, caches: bool, sees_waits: bool, free: bool
    ) -> bool:
        """Whether to open a window now, if `free`, because the loop's last pass lost time."""
        trail = self._trails[validation]
        last, seconds = trail.progress.since(trail.pass_mark.progress), now - trail.pass_mark.moment
        trail.pass_mark = trail.stretch = trail.mark(now)
        trail.passes += 1
        trail.caches = caches
        if not last.steps:
            return False
        if caches and trail.of_first_pass:
            trail.forget()
        if free and not (sees_waits or validation or trail.shown):
            return self._follow(_Lead("training", validation))
        lost_s = max(last.start_s - _SAME_CAUSE * trail.start_s, 0.0)
        if validation:
            lost_s += max(last.wait_s - _SAME_CAUSE * trail.wait_s * last.steps, 0.0)
        needed_s = max(_SHORTEST_LOSS_S, _NOTABLE * seconds)
        label: Label = "validation" if validation else "epoch start"
        return free and lost_s >= needed_s and self._follow(_Lead(label, validation, needed_s / 2))

    def before_step(self, validation: bool, now: float, *, free: bool) -> bool:
        """Whether to open a window now, if `free`, because the loop's last steps waited."""
        trail = self._trails[validation]
        seconds = now - trail.stretch.moment
        if seconds < _STRETCH_S or trail.progress.steps - trail.stretch.progress.steps < FIRM_STEPS:
            return False
        last, trail.stretch = trail.progress.since(trail.stretch.progress), trail.mark(now)
        if not free or last.wait_s < _NOTABLE_IN_STEPS * (seconds - last.start_s):
            return False
        ratio = last.wait_s / last.steps / max(trail.wait_s, 1e-9)
        if validation:  # Later ones are judged as a whole, before they begin.
            lost_s = trail.progress.since(trail.pass_mark.progress).wait_s
            notable = lost_s >= _NOTABLE * (now - self._trails[False].pass_mark.moment)
            first = trail.passes <= 1 and not trail.caches
            return first and notable and ratio > _SAME_CAUSE and self._follow(_Lead("validation", True))
        if ratio > _SAME_CAUSE and last.wait_s > _SAME_CAUSE * trail.stall_s:
            return self._follow(_Lead("slowdown" if trail.shown else "training", False, stretch=last))
        # Once a cache is full, what is left of the wait has another cause.
        return trail.caches and ratio < 1 / _SAME_CAUSE and self._follow(_Lead("training", False))

    def opened(self, now: float, *, further: bool, validation: bool) -> None:
        self._lead = self._lead if further else None
        for trail in self._trails:
            trail.window = trail.mark(now)
        trail = self._trails[self._lead.validation if self._lead else validation]
        self.fills_cache = trail.caches and trail.passes <= 1 and self.label != "training"

    def seen(self, validation: bool) -> Progress:
        """By the recording that opened last."""
        trail = self._trails[validation]
        return trail.progress.since(trail.window.progress)

    def finding(self, validation: bool, now: float) -> Finding:
        """Of the further window that is open, before a step of training or of `validation`."""
        assert self._lead is not None
        if self._lead.validation:
            return Finding.SEEN if validation else Finding.OVER
        worth_keeping, steps = self._is_worth_keeping(self._lead, now), self.seen(False).steps
        if self._lead.label == "epoch start" and steps > 1 and not worth_keeping:
            return Finding.OVER
        return Finding.SEEN if worth_keeping else Finding.NOT_YET

    def closed(self, now: float, *, sees_waits: bool) -> bool:
        """A full window has ended. Return whether to keep it."""
        if self._lead and sees_waits and not self._is_worth_keeping(self._lead, now):
            return False
        self._kept += self._lead is not None
        for validation, trail in zip((False, True), self._trails, strict=True):
            seen = self.seen(validation)
            if trail.caches and trail.passes > 1 and trail.passes - seen.passes <= 1 and self.fills_cache:
                continue  # It began while the cache filled, and that is over.
            if seen.passes:
                trail.start_s = max(trail.start_s, seen.start_s / seen.passes)
            if seen.steps >= FIRM_STEPS or (seen.steps and seen.passes):
                wait_s = seen.wait_s / seen.steps
                trail.wait_s = wait_s if trail.caches else max(trail.wait_s, wait_s)
                trail.shown, trail.of_first_pass = True, trail.passes <= 1
        training, stretch = self._trails[False], self._lead.stretch if self._lead else None
        if stretch and stretch.wait_s > _SAME_CAUSE * training.wait_s * stretch.steps:
            training.stall_s = stretch.wait_s  # The window's other steps were quick.
        return True

    def _follow(self, lead: _Lead) -> bool:
        if self._kept >= _MOST_WINDOWS or self._tries >= _MOST_TRIES:
            return False
        self._lead = lead
        self._tries += 1
        return True

    def _is_worth_keeping(self, lead: _Lead, now: float) -> bool:
        seen = self.seen(lead.validation)
        if lead.label == "epoch start":
            return seen.start_s >= lead.needed_s
        share_s = _NOTABLE * (now - self._trails[lead.validation].window.moment)
        return seen.wait_s + lead.validation * seen.start_s >= max(share_s, _SHORTEST_LOSS_S / 2)
