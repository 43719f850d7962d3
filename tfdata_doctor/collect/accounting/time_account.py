"""Give every second of a job one owner. It is told what happens and when, and reads no clock.

Steps follow one another without a gap. A step's reads are waiting, unless the model's earlier steps are still
running on a device. The rest is the model's, up to what is usual, and above that a pause.
"""

import enum
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from tfdata_doctor.collect.accounting.loop_stats import LoopStats
from tfdata_doctor.collect.accounting.periods import Periods, Snapshot
from tfdata_doctor.collect.accounting.sums import SOMEWHERE, LoopSum, PeriodSum
from tfdata_doctor.collect.window.unexplained_loss import Progress
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop
from tfdata_doctor.ledger import COMPILING_STEPS, Reader
from tfdata_doctor.result import Pause
from tfdata_doctor.thresholds import FIRM_STEPS, SETTLING_S

_PEEK_STEPS = 2
_LONGEST_PREVIEW_S = 60.0
_UNSEEN_PAUSE_S = 0.1  # A shorter one that no sample saw is a hiccup of the machine.
_MOST_QUEUED_STEPS = 32  # JAX's limit, and more than the others have
_SLOWER = 1.3  # Where waits cannot be seen, a step that has grown by this much may be waiting.


class Wait(enum.Enum):
    ELEMENT = enum.auto()
    START = enum.auto()  # for the first element of a pass
    NEXT_START = enum.auto()  # for a pass whose first step is yet to begin
    RESTART = enum.auto()  # for an iterator that serves one step


@dataclass(slots=True)
class _Step:
    stats: LoopStats
    start: float
    began: float  # later than `start` if its iterator was made first
    fresh: bool
    profiled: bool
    sum: LoopSum
    held_s: float = 0.0  # by the collector
    probed_s: float = 0.0
    new_shape: bool = False
    places: list[Pause] = field(default_factory=list)


@dataclass
class _Visit:
    """The steps of other loops since the training loop's last."""

    start: float
    first: bool  # of a loop that has not run before
    sum: LoopSum = field(default_factory=LoopSum)
    steps: Counter[LoopStats] = field(default_factory=Counter)
    passes: Counter[LoopStats] = field(default_factory=Counter)


class Account:
    def __init__(self, now: float) -> None:
        self.training: LoopStats | None = None
        self.progress = (Progress(), Progress())  # of training and of validation, never reset
        self.validating = False
        self.validations: deque[tuple[float, float]] = deque(maxlen=1024)
        self.steady_steps, self.steady_s = 0, 0.0  # of training, with no profiler, start or pause
        self.reading_since: float | None = None
        self.profiling = self.diagnosing = self.epoch_ended = False
        self.origin = self._last_event = now
        self._stats: dict[WatchedLoop, LoopStats] = {}
        self._validation: LoopStats | None = None
        self._periods = Periods(now)
        self._step: _Step | None = None
        self._visit: _Visit | None = None
        self._next_start = LoopSum()
        self._device_busy_until = self._settled_at = now

    @property
    def stepping(self) -> LoopStats | None:
        return self._step.stats if self._step else None

    def is_training(self, loop: WatchedLoop) -> bool:
        return self.training is not None and self.training.loop is loop

    def step(self, loop: WatchedLoop, now: float, *, fresh: bool) -> None:
        """A step begins. `fresh`: it is the first of a pass over the data."""
        is_new = loop not in self._stats
        stats = self._stats[loop] = self._stats.get(loop) or LoopStats(loop)
        main = self.training
        replaces = main is None or (is_new and self._is_no_training(main, loop))
        if main and not replaces and stats is not main:
            if _hides_steps(loop) or (_hides_steps(main.loop) and loop.known_rank is not Rank.FIT):
                return  # Steps inside a graph cannot be seen, so neither can their end.
            if stats.rides_along_at not in (None, main.steps):
                stats.rides_along_at = main.steps  # A second input that is read once in a training step.
                return
            stats.rides_along_at = None
        elif _hides_steps(loop) and not replaces:
            return
        begun, self._next_start = self._next_start, LoopSum()
        start = max(now - begun.host_wait_s, self._step.start if self._step else self.origin)
        self._close_step(start)
        if replaces:
            self._train_with(stats, start)
        elif stats is main:
            self._resume_training(start, fresh)
        else:
            self._visit_with(stats, start, is_new, fresh)
        begun.steps = int(not _hides_steps(loop))
        stats.steps += begun.steps
        self.validating = stats is not self.training
        self.epoch_ended &= self.validating
        progress = self.progress[self.validating]
        progress.steps += 1
        progress.passes += fresh
        progress.start_s += begun.start_s
        self._step, self._last_event = _Step(stats, start, now, fresh, self._is_disturbed(now), begun), now

    def waited(self, start: float, end: float, kind: Wait, *, is_read: bool = True) -> None:
        start = max(start, self._last_event)  # Another thread may have read meanwhile.
        self.reading_since, self._last_event = None, max(end, start)
        step, seconds = self._step, max(end - start, 0.0)
        lost_s = min(seconds, max(end - self._device_busy_until, 0.0))
        if step and step.stats.loop.timed and kind is not Wait.NEXT_START:
            return
        if kind is Wait.NEXT_START or step is None:
            self._next_start.host_wait_s += seconds
            self._next_start.start_s += lost_s
            return
        step.stats.reads += is_read
        step.sum.host_wait_s += seconds
        progress = self.progress[self.validating]
        if kind is Wait.START:
            step.sum.start_s += lost_s
            progress.start_s += lost_s
            return
        if kind is Wait.RESTART:
            step.sum.restart_s += lost_s
        else:
            lost_s = min(lost_s, max(seconds - step.stats.floor_of_read(seconds), 0.0))
            step.sum.wait_s += lost_s
            step.stats.wait_s += lost_s
        progress.wait_s += lost_s

    def rested(self, start: float, end: float, idle_s: float = 0.0) -> None:
        """The input worked on alone, and then idled. A step of that work would have run beside the model."""
        if step := self._step:
            held_s = end - start  # An input that keeps up would have cost the loop none of it.
            if step.stats.is_waiting:
                held_s = min(held_s, idle_s + (step.stats.usual_s or 0.0))
            step.held_s += held_s
            step.sum.wait_s += (lost_s := end - start - held_s)
            step.sum.host_wait_s += lost_s
            self.progress[self.validating].wait_s += lost_s
            step.stats.learn_rest(end - start - idle_s, idle_s)
            self._last_event = step.stats.loop.last_read_end = end  # It is no work of the loop's.

    def found_the_end(self) -> None:
        """The step that has begun has no element."""
        if (step := self._step) and step.sum.steps:
            step.sum.steps = 0
            step.stats.loop.reads -= 1
            self.progress[self.validating].steps -= 1
            self.epoch_ended |= not self.validating

    def got_shape(self, shape: Hashable) -> None:
        if self._step and self._step.stats.is_new_shape(shape):
            self._step.new_shape = True

    def held(self, start: float, end: float) -> None:
        """The loop stood still for the collector."""
        if self._step:
            self._step.held_s += max(end - max(start, self._last_event), 0.0)
        self._last_event, self._settled_at = end, end + SETTLING_S

    def probed(self, start: float, end: float, device_s: float | None) -> None:
        """The step is over, and we have waited for its device."""
        if step := self._step:
            step.stats.learn_probe(end, self._work_s(step, start - self._next_start.host_wait_s), device_s)
            step.probed_s = end - start
            self._last_event = end

    def is_overdue(self, now: float) -> bool:
        """Whether it is worth a look where the script is."""
        step = self._step
        if step is None or self.reading_since is not None or step.stats.loop.timed:
            return False
        usual_s = step.stats.usual_s
        if usual_s is None:
            return step.new_shape and not step.places
        late_s = now - self._last_event - step.sum.steps * usual_s
        return late_s > step.stats.tolerance_s / 4 + len(step.places) ** 2 / 1000  # Ever more seldom.

    def saw(self, place: Pause) -> None:
        if self._step:
            self._step.places.append(place)

    def snapshot(self, now: float) -> Snapshot:
        main, step, visit = self.training, self._step, self._visit
        assert main is not None
        assert step is not None
        end, last = self._so_far(step, now)
        rest = PeriodSum(end)
        _book_holds(rest, step, end)
        validation = self._validation
        if visit is None:
            rest.training = last
        elif self._follows_training(visit):
            # Pauses within it have been booked, and keep their place before it.
            end, rest = step.start - _seconds(visit.sum), PeriodSum(end)
        else:
            rest.validation, validation = visit.sum + last, self._main_visitor(visit)
        periods = [*self._periods.closed, self._periods.current + rest]
        reader = self._training_reader(main)
        return Snapshot(self.origin, end, now, periods, main, reader, validation, self.epoch_ended)

    def validation_spans(self, start: float, end: float) -> tuple[tuple[float, float], ...]:
        """When other loops ran between these two moments, counted from the first."""
        spans = [*self.validations, *([(self._visit.start, end)] if self._visit else [])]
        return tuple(
            (round(max(since - start, 0.0), 6), round(min(until, end) - start, 6))
            for since, until in spans
            if until > start and since < end
        )

    def _training_reader(self, main: LoopStats) -> Reader:
        riders = [stats for stats in self._stats.values() if stats.rides_along_at is not None]
        restarts = [source for stats in (main, *riders) if (source := stats.loop.reader.restart_source)]
        return replace(main.reader, restart_source=next(iter(restarts), None))

    def _so_far(self, step: _Step, now: float) -> tuple[float, LoopSum]:
        """The end and the sum of the step that is under way, which may be the job's last."""
        last = step.sum + self._next_start
        if self.reading_since is not None:
            end, waiting_s = now, max(now - max(self.reading_since, self._last_event), 0.0)
            first = (step.fresh and self._last_event == step.began) or self.epoch_ended
            last += LoopSum(start_s=first * waiting_s, wait_s=(not first) * waiting_s, host_wait_s=waiting_s)
        elif step.stats.loop.timed:
            end = now
        else:
            end = min(now, self._last_event + step.sum.steps * (step.stats.usual_s or 0.0))
        last.model_s = end - step.start - step.held_s - _seconds(last)
        return end, last

    def _work_s(self, step: _Step, end: float) -> float:
        return max(end - step.start - step.sum.host_wait_s - step.held_s - step.probed_s, 0.0)

    def _close_step(self, end: float) -> None:
        if (step := self._step) is None:
            return
        stats, total, period = step.stats, step.sum, self._periods.current
        work_s = self._work_s(step, end)
        paused_s = self._judge(step, work_s, self._covered_s(step, work_s, end))
        total.model_s = end - step.start - step.held_s - paused_s - _seconds(total)
        stats.model_s += total.model_s
        _book_holds(period, step, end)
        if self._visit:
            self._visit.sum += total
            return
        period.training += total
        if total.steps and not (
            step.profiled or step.fresh or step.probed_s or paused_s or total.first_steps
        ):
            self.steady_steps += 1
            self.steady_s += end - step.start - step.held_s

    def _covered_s(self, step: _Step, work_s: float, end: float) -> float:
        """Queue the step on the device, and return how long the device was busy during the host's part."""
        step_s, begun = step.stats.model_step_s, end - work_s
        if step.probed_s:
            self._device_busy_until = end
            return step_s or 0.0
        if step_s and step.sum.steps:
            queued = max(self._device_busy_until, begun) + step_s
            self._device_busy_until = min(queued, end + _MOST_QUEUED_STEPS * step_s)
        return min(self._device_busy_until, end) - begun

    def _judge(self, step: _Step, work_s: float, covered_s: float) -> float:
        """Book whatever the step took above a usual one, and return how much of that is a pause."""
        stats, total = step.stats, step.sum
        if total.steps and stats.steps <= COMPILING_STEPS:
            total.first_steps, total.first_s = 1, work_s
            return 0.0
        place = max(step.places, key=step.places.count) if step.places else SOMEWHERE
        usual_s, tolerance_s = stats.usual_s, stats.tolerance_s
        if total.steps:
            stats.learn_step(work_s, new_shape=step.new_shape, fresh=step.fresh)
        if stats.loop.timed:  # Whatever a call took above the usual may be waiting.
            return 0.0
        if step.new_shape and (usual_s is None or stats.recompiles) and not place.callback:
            total.new_shape_steps, total.new_shape_s = 1, work_s
            stats.new_shape_places.update(step.places[:1])
            return 0.0
        excess_s = work_s - max(total.steps * (usual_s or work_s), covered_s)
        if not stats.sees_waits:  # Its reads are inside a graph, where any of the time may be waiting.
            progress = self.progress[self.validating]
            if step.fresh and excess_s > tolerance_s and not (place.callback or place.recompiles):
                total.start_s += excess_s
                progress.start_s += excess_s
                return 0.0
            if self.validating or excess_s <= tolerance_s:
                progress.wait_s += work_s if self.validating else max(work_s - _SLOWER * stats.best_s, 0.0)
        if excess_s <= tolerance_s or not (step.places or excess_s > _UNSEEN_PAUSE_S):
            return 0.0
        self._periods.current.add_pause(place, excess_s)
        return excess_s

    def _resume_training(self, now: float, fresh: bool) -> None:
        visit, self._visit = self._visit, None
        if visit and all(count == 1 and not one.loop.validates for one, count in visit.steps.items()):
            self._periods.current.training += replace(visit.sum, steps=0)
            self.progress[True].steps -= len(visit.steps)
            for stats in visit.steps:
                stats.rides_along_at = -1
        elif visit:
            self._book_validation(visit, now)
        if fresh:
            self._periods.begin_epoch(now)
        else:
            disturbed = self._is_disturbed(now)
            self._periods.begin_step(now, profiled=disturbed, settling=disturbed and not self.profiling)

    def _is_disturbed(self, now: float) -> bool:
        return self.profiling or self.diagnosing or now < self._settled_at

    def _visit_with(self, stats: LoopStats, now: float, is_new: bool, fresh: bool) -> None:
        visit = self._visit
        if visit and is_new and visit.sum.steps > _PEEK_STEPS and not self._follows_training(visit):
            self._book_validation(visit, now)
            visit = None
        self._visit = visit = visit or _Visit(now, is_new and not stats.loop.validates)
        visit.steps[stats] += 1
        visit.passes[stats] += fresh
        if self._outgrows_training(stats, visit):
            self._visit = None
            self._train_with(stats, visit.start)
            self._periods.current.training += visit.sum
            self.progress[True].steps -= visit.sum.steps
            self.progress[False].steps += visit.sum.steps
            self.progress[False].start_s += visit.sum.start_s

    def _book_validation(self, visit: _Visit, now: float) -> None:
        self._periods.current.validation += visit.sum
        self._validation = self._main_visitor(visit)
        self.validations.append((visit.start, now))

    def _main_visitor(self, visit: _Visit) -> LoopStats:
        return max([*visit.steps, *filter(None, [self._validation])], key=lambda stats: stats.steps)

    def _follows_training(self, visit: _Visit) -> bool:
        """A loop that first runs after several epochs or a `fit` is a last test, unless training resumes."""
        return visit.first and self.epoch_ended and (self._periods.epoch > 1 or self._is_fit())

    def _is_fit(self) -> bool:
        return self.training is not None and self.training.loop.known_rank is Rank.FIT

    def _is_no_training(self, main: LoopStats, newcomer: WatchedLoop) -> bool:
        if newcomer.known_rank is Rank.FIT or main.loop.known_rank is Rank.READS:
            return True
        if self._is_fit() or main.loop.timed:
            return False
        if newcomer.timed and newcomer.rank is Rank.WORKS:
            return main.steps < FIRM_STEPS or main.loop.rank is Rank.READS
        return main.steps <= _PEEK_STEPS and not newcomer.timed

    def _outgrows_training(self, stats: LoopStats, visit: _Visit) -> bool:
        main, loop, seen = self.training, stats.loop, visit.sum
        assert main is not None
        if loop.validates or loop.rank < min(main.loop.rank, Rank.WORKS):
            return False
        if loop.rank > main.loop.rank:
            return loop.rank is Rank.FIT or seen.steps > _PEEK_STEPS
        is_plain = not (self._is_fit() or main.loop.timed)
        # One pass that counts the rows has more steps than many epochs of batches.
        was_one_pass = is_plain and self.epoch_ended and self._periods.epoch == 1
        has_epochs = was_one_pass and visit.passes[stats] > 1 and stats is self._main_visitor(visit)
        brief = is_plain and main.steps < FIRM_STEPS
        return (seen.steps > main.steps or has_epochs) and (brief or seen.model_s > main.model_s)

    def _train_with(self, stats: LoopStats, since: float) -> None:
        """What came before was set-up, unless it was clearly training too."""
        if self._visit:
            self._book_validation(self._visit, since)
        before, self.training, self._visit = self.training, stats, None
        if (
            before
            and before.loop.rank > Rank.READS
            and (self._periods.epoch > 2 or before.model_s > _LONGEST_PREVIEW_S)
        ):
            self._periods.begin_epoch(since)
        else:
            self._periods, self._validation = Periods(since), None
            self.validations.clear()


def _hides_steps(loop: WatchedLoop) -> bool:
    """It runs inside a graph, and was only seen being traced. Otherwise each call of the graph is a step."""
    return loop.timed and not loop.reads


def _book_holds(period: PeriodSum, step: _Step, end: float) -> None:
    period.collector_s += step.held_s
    period.profiled_s += step.profiled * (end - step.start)


def _seconds(total: LoopSum) -> float:
    return total.model_s + total.wait_s + total.start_s + total.restart_s
