"""Faults hide behind each other. Make the best fix in the model, ask the rules again, and repeat."""

from collections.abc import Collection

from tfdata_doctor.result import Plan
from tfdata_doctor.rules import engine
from tfdata_doctor.rules.fixes import Fix, Manual
from tfdata_doctor.rules.rule import Case
from tfdata_doctor.thresholds import CLEARLY_LONGER, SMALLEST_GAIN

MOST_STEPS = 4


def make_plan(case: Case, first: list[engine.Candidate], ignore: Collection[str]) -> Plan | None:
    """`first` is the ranked advice for the job as it is."""
    steps: list[tuple[Case, engine.Candidate]] = []
    now, candidates = case, first
    while len(steps) < MOST_STEPS:
        made = [candidate.advice.fix for _, candidate in steps]
        if (best := next((one for one in candidates if _can_follow(case, made, one)), None)) is None:
            break
        steps.append((now, best))
        now = now.after(best.advice.fix)
        candidates = engine.ranked(now, ignore)[0] if (now.forecast.ceiling or 1) >= SMALLEST_GAIN else []
    # A step that gains nothing alone is there only for a later one.
    for step in reversed(steps[:]):
        others = [one for one in steps if one is not step]
        gains_alone = step[1].prediction and step[1].prediction.speedup >= SMALLEST_GAIN
        if not gains_alone and _gain(case, steps) < SMALLEST_GAIN * _gain(case, others):
            fixes = [candidate.advice.fix for _, candidate in others]
            steps = (
                others
                if step is steps[-1] or not case.patcher.has_source or case.patcher.can_patch(*fixes)
                else steps
            )
    if not steps:
        return None
    fixes = [candidate.advice.fix for _, candidate in steps]
    whole = case.forecast.predict(Manual("", tuple(fixes)).effect)
    return Plan(
        steps=tuple(engine.finding(before, candidate) for before, candidate in steps),
        predicted_speedup=round(whole.speedup, 2),
        speedup_range=(round(whole.low, 2), round(whole.high, 2)),
        patch=case.patcher.patch(*fixes).diff if case.patcher.has_source else None,
    )


def _gain(case: Case, steps: list[tuple[Case, engine.Candidate]]) -> float:
    return engine.joint_gain(case, (candidate for _, candidate in steps))


def _can_follow(case: Case, made: list[Fix], candidate: engine.Candidate) -> bool:
    """A plan holds edits whose gain is known. With the source at hand, they must fit in one diff."""
    fix = candidate.advice.fix
    if not candidate.is_predicted or isinstance(fix, Manual) or not candidate.rule.about_speed or fix in made:
        return False
    # What is left of a fault after other steps is seldom worth a loss of quality.
    is_minor = bool(made) and 1 - candidate.saving > 1 / CLEARLY_LONGER
    if candidate.advice.last_resort or (candidate.advice.is_compromise and is_minor):
        return False
    return not case.patcher.has_source or case.patcher.can_patch(*made, fix)
