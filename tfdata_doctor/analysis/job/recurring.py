"""Tell the time that a job spends again and again from the time that it spends once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, replace

from tfdata_doctor.ledger import Ledger, Period, Phase
from tfdata_doctor.result import LoopName, Pause
from tfdata_doctor.thresholds import FIRM_STEPS

FILLING = 2  # While a cache fills, a step waits over this many times as long as it does afterwards.
LONE = 3


def recurring(ledger: Ledger) -> list[Period]:
    """The ledger's periods, each with only its recurring time. One that has none is empty."""
    periods = [_without_compiling(period) for period in ledger.periods]
    if not periods:
        return []
    first = [period for period in periods if period.epoch == 1 and period.epochs <= 1]
    later = periods[len(first) :]
    if later and first and not ledger.last_epoch_ended:
        later[-1] = _partial(later[-1], first)
    if first and drops_first_epoch(ledger):
        periods = [*map(_emptied, first), *later]
    else:
        periods = [*_first_epoch(first, periods[len(first) :], ledger.training.caches), *later]
    periods = _without_a_lone_pause(periods, lambda pause: pause.recompiles)  # as for a short last batch
    # The user's own work has a line or a callback, and may come seldom. This is a hiccup, as of Python's GC.
    inside = (None, ledger.training.source)
    periods = _without_a_lone_pause(periods, lambda pause: pause.source in inside and not pause.callback)
    return _without_single_validations(_without_a_lone_slow_start(periods), ledger)


def drops_first_epoch(ledger: Ledger) -> bool:
    """The first epoch warms up disks, caches and the model. It counts only until another can replace it."""
    later = [period for period in ledger.periods if period.epoch > 1]
    whole = sum(period.epochs for period in later) - (not ledger.last_epoch_ended)
    steps = sum(period.training.steps for period in later)
    return whole >= 1 or (ledger.training.caches and steps >= FIRM_STEPS)


def total(periods: Iterable[Period], role: LoopName) -> Phase:
    phases = [astuple(phase) for period in periods if (phase := getattr(period, role))]
    return Phase(*map(sum, zip(*phases, strict=True)))


def seconds(periods: Sequence[Period]) -> float:
    paused = sum(pause.seconds for period in periods for pause in period.pauses)
    return total(periods, "training").seconds + total(periods, "validation").seconds + paused


def _without_compiling(period: Period) -> Period:
    validation = period.validation and replace(period.validation, compile_s=0.0)
    return replace(period, training=replace(period.training, compile_s=0.0), validation=validation)


def _emptied(period: Period) -> Period:
    return replace(period, training=Phase(), validation=None, pauses=())


def _with_start(period: Period, start_s: float) -> Period:
    return replace(period, training=replace(period.training, start_s=start_s))


def _partial(period: Period, first: list[Period]) -> Period:
    """An unfinished epoch has paid for its whole start, but has run only some of its steps."""
    expected = total(first, "training").steps * max(period.epochs, 1)
    return _with_start(period, period.training.start_s * min(period.training.steps / max(expected, 1), 1))


def _first_epoch(first: list[Period], later: list[Period], caches: bool) -> list[Period]:
    """Of its start, only as much recurs as the second epoch's start took."""
    if not first:
        return []
    start_s = min(first[0].training.start_s, later[0].training.start_s) if later else 0.0
    first = [_with_start(first[0], start_s), *first[1:]]
    filling = _filling_stretches(first) if caches else 0
    return [*map(_emptied, first[:filling]), *first[filling:]]


def _filling_stretches(stretches: list[Period]) -> int:
    """Behind `cache().repeat()` the first pass has no end that the loop can see. The waiting just drops."""
    rates = [period.training.lost_s / max(period.training.steps, 1) for period in stretches]
    if stretches[-1].training.steps < FIRM_STEPS:
        return 0
    return next(number for number, rate in enumerate(rates) if rate <= FILLING * rates[-1])


def _without_a_lone_slow_start(periods: list[Period]) -> list[Period]:
    """Among three or more, one start that took far longer than any other was an accident."""
    starts = sorted(
        (period.training.start_s, number)
        for number, period in enumerate(periods)
        if period.epochs == 1 and period.training.start_s
    )
    if len(starts) >= 3 and starts[-1][0] > LONE * starts[-2][0]:
        periods[starts[-1][1]] = _with_start(periods[starts[-1][1]], starts[-2][0])
    return periods


def _without_a_lone_pause(periods: list[Period], is_of_kind: Callable[[Pause], bool]) -> list[Period]:
    """The only one of its kind, if two more epochs have followed it."""
    again = [(period, pause) for period in periods for pause in period.pauses if is_of_kind(pause)]
    if len(again) != 1 or again[0][1].count > 1 or again[0][0].epoch >= periods[-1].epoch - 1:
        return periods
    return [replace(one, pauses=tuple(p for p in one.pauses if not is_of_kind(p))) for one in periods]


def _without_single_validations(periods: list[Period], ledger: Ledger) -> list[Period]:
    """The one that fills a cache happens once. So does a final test."""
    numbers = [number for number, period in enumerate(ledger.periods) if period.validation]
    if not numbers or not ledger.validation:
        return periods
    only = ledger.periods[numbers[0]]
    final_test = numbers == [len(periods) - 1] and only.epoch > 1 and ledger.finished
    if only.epochs <= 1 and (final_test or ledger.validation.caches):
        periods[numbers[0]] = replace(periods[numbers[0]], validation=None)
    return periods
