"""Take the profiler's cost out of a ledger."""

from dataclasses import replace

from tfdata_doctor.ledger import Ledger, Period, Phase
from tfdata_doctor.thresholds import FIRM_STEPS

NOTABLE = 0.1  # of a period


def without_profiling(ledger: Ledger) -> Ledger:
    """What a profiled period's steps took above those of the next unprofiled one is the collector's time."""
    if ledger.paging_s and not _undisturbed(ledger):
        share = ledger.paging_s / (sum(period.profiled_s for period in ledger.periods) or 1)
        ledger = replace(ledger, periods=tuple(_without_paging(one, share) for one in ledger.periods))
    periods, usual = [], _last_undisturbed(ledger)
    for period in reversed(ledger.periods):
        if not _is_profiled(period):
            usual = period if period.training.steps >= FIRM_STEPS else usual
        elif usual and (period.epoch > 1 or (usual.epoch == 1 and not ledger.training.caches)):
            period = _at_the_pace_of(usual, period)  # Any other difference may be warm-up.
        periods.append(period)
    return replace(ledger, periods=tuple(reversed(periods)))


def _without_paging(period: Period, share: float) -> Period:
    """For a job so short that it has no unprofiled period to compare with."""
    share *= period.profiled_s / max(period.end_s - period.start_s, period.profiled_s, 1e-9)

    def quicker(phase: Phase) -> Phase:
        usual = replace(phase, wait_s=phase.wait_s * (1 - share), start_s=phase.start_s * (1 - share))
        return _no_slower(phase, usual, 1) if phase.steps else phase

    return _with_phases(period, quicker(period.training), period.validation and quicker(period.validation))


def _with_phases(period: Period, training: Phase, validation: Phase | None) -> Period:
    before, after = ((period.training, period.validation), (training, validation))
    cost_s = sum(old.seconds - new.seconds for old, new in zip(before, after, strict=True) if old and new)
    return replace(period, training=training, validation=validation, collector_s=period.collector_s + cost_s)


def _is_profiled(period: Period) -> bool:
    return period.profiled_s > NOTABLE * (period.end_s - period.start_s)


def _undisturbed(ledger: Ledger) -> list[Period]:
    return [one for one in ledger.periods if not _is_profiled(one) and one.training.steps >= FIRM_STEPS]


def _last_undisturbed(ledger: Ledger) -> Period | None:
    """For a job that ends with its first window or a diagnosis. A further window is slow for a reason."""
    if not (firm := _undisturbed(ledger)):
        return _least_disturbed(ledger)
    return None if any(window.end_s > firm[-1].end_s for window in ledger.windows[1:]) else firm[-1]


def _least_disturbed(ledger: Ledger) -> Period | None:
    """A job of a few short epochs is profiled in all of them, and the profiler only ever slows one."""
    later = [one for one in ledger.periods if one.epoch > 1 and one.training.steps >= FIRM_STEPS]
    if any(window.label == "slowdown" for window in ledger.windows):
        return None
    return min(later, key=lambda one: one.training.seconds / one.training.steps, default=None)


def _at_the_pace_of(later: Period, period: Period) -> Period:
    training = _no_slower(
        period.training, later.training, period.epochs / later.epochs if later.epochs else 0
    )
    validation = period.validation
    if validation and later.validation and later.validation.steps:
        validation = _no_slower(validation, later.validation, validation.steps / later.validation.steps)
    quicker = _with_phases(period, training, validation)
    return period if quicker.collector_s - period.collector_s > period.profiled_s else quicker


def _no_slower(phase: Phase, usual: Phase, starts: float) -> Phase:
    steps = phase.steps / usual.steps
    quicker = replace(
        phase,
        model_s=min(phase.model_s, usual.model_s * steps),
        wait_s=min(phase.wait_s, usual.wait_s * steps),
        restart_s=min(phase.restart_s, usual.restart_s * steps),
        start_s=min(phase.start_s, usual.start_s * starts) if starts else phase.start_s,
    )
    return replace(quicker, host_wait_s=max(phase.host_wait_s - (phase.lost_s - quicker.lost_s), 0.0))
