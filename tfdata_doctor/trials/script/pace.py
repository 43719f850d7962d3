"""Read a trial's pace from its ledger, and say when the ledger holds enough to compare."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tfdata_doctor.analysis.job.recurring import total
from tfdata_doctor.ledger import COMPILING_STEPS, Ledger, Period
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.result import Pause
from tfdata_doctor.thresholds import FIRM_STEPS, SETTLING_S

_WANTED_EPOCHS = 4  # Storage that throttles, and memory that fills, show only after a few.


class Wanted(NamedTuple):
    least_s: float
    longest_s: float
    fewest_epochs: int  # 0: time steps only
    awaited_step_s: float | None = None  # Timing starts once steps are this fast: a cache is then full.


class TrialPace(NamedTuple):
    """All times are seconds per step of the training loop."""

    step_s: float  # within an epoch, once steady
    epochs: tuple[float, ...]  # each whole epoch after the first, with its start and its validation
    # By number, each input that was read during training: its steps in a pass. None: no second pass began.
    loops: dict[int, int | None]
    source: str | None
    is_endless: bool
    reached: bool = True  # False: steps never became as fast as was awaited
    is_mid_epoch: bool = False  # The run was stopped before the first epoch had ended.


def speedup(before: TrialPace, after: TrialPace) -> float:
    """Over the same epochs if both ran some, and else over steps."""
    if count := min(len(before.epochs), len(after.epochs)):
        return statistics.fmean(before.epochs[:count]) / statistics.fmean(after.epochs[:count])
    return before.step_s / after.step_s


def pace_of(
    ledger: Ledger, wanted: Wanted, length: int | None, loops: dict[int, int | None]
) -> TrialPace | None:
    """`length` is the steps in a pass of the training loop, if its data states that."""
    if _steps(ledger.periods) <= COMPILING_STEPS:
        return None
    epochs, fast = whole_epochs(ledger), _once_fast(ledger, wanted)
    timed = [epoch for epoch in epochs[1:] if wanted.fewest_epochs and _steps(epoch)]
    return TrialPace(
        _step_s(ledger, _once_steady(fast or ledger.periods)),
        tuple(_epoch_s(ledger, epoch) / _steps(epoch) for epoch in timed),
        loops,
        ledger.training.source,
        length == ENDLESS,
        bool(fast),
        not (epochs or ledger.validation or ledger.finished or length == ENDLESS),
    )


def has_enough(ledger: Ledger, wanted: Wanted, length: int | None) -> bool:
    steps, epochs, seconds = _steps(ledger.periods), len(whole_epochs(ledger)), seconds_in(ledger.periods)
    if steps <= COMPILING_STEPS + 1:  # What compiling took is known only once a usual step has ended.
        return False
    if seconds >= wanted.longest_s:
        return True
    first_epoch_s = 0.0 if epochs else max(length or 0, 0) * seconds / steps
    if wanted.awaited_step_s:
        if fast := _once_fast(ledger, wanted):
            return seconds_in(fast[1:]) >= wanted.least_s / 2
        return seconds >= wanted.least_s and first_epoch_s > wanted.longest_s
    if seconds < wanted.least_s or steps < FIRM_STEPS:
        return False
    if epochs >= _WANTED_EPOCHS or not wanted.fewest_epochs or (not epochs and length == ENDLESS):
        return True
    if not epochs:
        return seconds >= wanted.longest_s / 4 if length is None else 2 * first_epoch_s > wanted.longest_s
    return epochs >= wanted.fewest_epochs and seconds >= wanted.longest_s / 3


def seconds_in(periods: Sequence[Period]) -> float:
    """Without what only the job's start has: compiling, and the wait for the very first element."""
    once_s = sum(one.training.compile_s + (one.training.start_s if one.epoch == 1 else 0) for one in periods)
    return sum(one.end_s - one.start_s for one in periods) - once_s


def whole_epochs(ledger: Ledger) -> list[list[Period]]:
    """If a loop keeps one iterator, each validation ends an epoch."""
    first, last = ledger.periods[0], ledger.periods[-1]
    if last.epoch > 1:
        ended = ledger.finished and (ledger.last_epoch_ended or last.training.steps == first.training.steps)
        return [[period] for period in ledger.periods[: None if ended else -1]]
    epochs: list[list[Period]] = [[]]
    for period in ledger.periods[:-1]:
        epochs[-1].append(period)
        if period.validation:
            epochs.append([])
    return epochs[:-1]


def _steps(periods: Sequence[Period]) -> int:
    return sum(period.training.steps for period in periods)


def _once_fast(ledger: Ledger, wanted: Wanted) -> Sequence[Period]:
    for number, period in enumerate(ledger.periods):
        if not wanted.awaited_step_s or (
            period.training.steps > COMPILING_STEPS and _step_s(ledger, [period]) < wanted.awaited_step_s
        ):
            return ledger.periods[number:]
    return ()


def _once_steady(periods: Sequence[Period]) -> Sequence[Period]:
    """Buffers fill while the model compiles, and serve the next steps. Too short a rest is no better."""
    for count in range(1, len(periods)):
        first, rest = periods[:count], periods[count:]
        if _steps(first) > COMPILING_STEPS and seconds_in(first) >= SETTLING_S:
            return rest if 2 * _steps(rest) >= _steps(first) else periods
    return periods


def _step_s(ledger: Ledger, periods: Sequence[Period]) -> float:
    """A pause counts if it comes more often than an epoch's end does."""
    training, counts = total(periods, "training"), _counts(periods)
    epochs = max(sum(period.epochs for period in periods), 1)
    paused_s = sum(pause.seconds for one in periods for pause in one.pauses if counts[_place(pause)] > epochs)
    # The host may be many steps ahead of its device.
    model_s = max(training.model_s, training.steps * (ledger.training.model_step_s or 0.0))
    return (model_s + training.wait_s + training.restart_s + paused_s) / training.steps


def _epoch_s(ledger: Ledger, periods: Sequence[Period]) -> float:
    """A compilation that comes only once does not count."""
    training, validation, counts = (
        total(periods, "training"),
        total(periods, "validation"),
        _counts(ledger.periods),
    )
    pauses = [pause for one in periods for pause in one.pauses]
    paused_s = sum(pause.seconds for pause in pauses if not pause.recompiles or counts[_place(pause)] > 1)
    model_s = max(
        training.model_s + validation.model_s, training.steps * (ledger.training.model_step_s or 0.0)
    )
    return model_s + training.lost_s + validation.lost_s + paused_s


def _counts(periods: Sequence[Period]) -> Counter[Pause]:
    counts: Counter[Pause] = Counter()
    for pause in (pause for period in periods for pause in period.pauses):
        counts[_place(pause)] += pause.count
    return counts


def _place(pause: Pause) -> Pause:
    return replace(pause, seconds=0.0, count=0)
