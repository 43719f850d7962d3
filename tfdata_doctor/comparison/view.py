"""A comparison in words and tables, which every format then sets in its own way."""

from dataclasses import astuple, dataclass, replace
from typing import Literal

from tfdata_doctor import units
from tfdata_doctor.comparison.changes import (
    Changes,
    Cost,
    FindingChange,
    JobChange,
    Outcome,
    PipelineChange,
    Side,
    StageChange,
)
from tfdata_doctor.comparison.measure import startup_matters
from tfdata_doctor.comparison.steady import STEPS_TO_TELL_NOISE
from tfdata_doctor.report.job_view import KINDS, WORTH_NAMING
from tfdata_doctor.result import Series
from tfdata_doctor.terminal import one_line, shortened

MOST_STAGES = 40
MOST_FINDINGS = 30
LONGEST_LABEL = 80
NONE = "–"

Tone = Literal["", "better", "worse"]


@dataclass(frozen=True)
class Line:
    label: str
    cells: list[str]  # our own words and numbers; text from a trace goes in `label` and `detail`
    detail: str = ""
    tone: Tone = ""  # of the last cell


@dataclass(frozen=True)
class Table:
    title: str
    subject: str  # what each line is about
    header: list[str]
    lines: list[Line]
    caption: str = ""


@dataclass(frozen=True)
class View:
    verdict: Outcome
    name: str | None  # if there are several
    headline: str
    lead: str
    notes: tuple[str, ...]
    loop: Table
    tables: list[Table]
    series: dict[str, Series]  # by title


def views(changes: Changes) -> list[View]:
    if changes.job:
        return [_of_job(changes.job, changes.pipelines)]
    return [
        View(
            change.verdict,
            change.name if len(changes.pipelines) > 1 else None,
            _headline(change, "a step", change.before.step_ms, change.after.step_ms),
            f"{_noise(change)} {_state(change)}",
            change.notes,
            _loop(change),
            [table for table in (_findings(change), _stages(change)) if table.lines],
            {"Before": change.before.series, "After": change.after.series},
        )
        for change in changes.pipelines
    ]


def _of_job(job: JobChange, pipelines: tuple[PipelineChange, ...]) -> View:
    """The windows of two jobs may be of different moments, so their steps are not set against each other."""
    unit, before, after = "an epoch" if job.unit == "epoch" else "a step", job.before, job.after

    def timed(label: str, old_s: float, new_s: float) -> Line:
        real = job.verdict in ("faster", "slower") and abs(new_s - old_s) >= 0.2 * abs(
            after.seconds - before.seconds
        )
        cells = [_ms(1000 * old_s), _ms(1000 * new_s), _difference(1000 * old_s, 1000 * new_s)]
        return Line(label, cells, tone="" if not real else "better" if new_s < old_s else "worse")

    lines = [timed("in all", before.seconds, after.seconds)]
    lines += [
        timed(name, old, new)
        for (_, name), old, new in zip(KINDS, astuple(before.times), astuple(after.times), strict=True)
        if old > WORTH_NAMING * before.seconds or new > WORTH_NAMING * after.seconds
    ]
    lines.append(Line("epochs run", [f"{before.epochs:,}", f"{after.epochs:,}", ""]))
    tables = [
        replace(table, title=f"{table.title}: {_label(change.name)}" if len(pipelines) > 1 else table.title)
        for change in pipelines
        for table in (_findings(change), _stages(change))
        if table.lines and "input_bound" in (change.before.verdict, change.after.verdict)
    ]
    was, now = (side.verdict == "input_bound" for side in (before, after))
    state = ("still" if was else "now") if now else "no longer" if was else "not"
    return View(
        job.verdict,
        None,
        _headline(job, unit, 1000 * before.seconds, 1000 * after.seconds),
        _noise(job) + f" The job is {state} input-bound." * (after.verdict != "inconclusive"),
        tuple(dict.fromkeys(note for change in pipelines for note in change.notes)),
        Table(unit.capitalize(), "Measure", ["before", "after", "change"], lines),
        tables,
        {},
    )


def _headline(change: PipelineChange | JobChange, unit: str, before_ms: float, after_ms: float) -> str:
    verdict = {
        "faster": f"{units.times(change.speedup)} faster",
        "slower": f"{units.times(1 / change.speedup)} slower",
        "within_noise": "No change beyond noise",
        "too_few_steps": "Too few steps to tell",
    }[change.verdict]
    return (
        f"{verdict}: {unit} went from {units.duration(before_ms / 1000)} to {units.duration(after_ms / 1000)}"
    )


def _noise(change: PipelineChange | JobChange) -> str:
    if change.speedup_range is None:
        return f"Telling a change from noise takes {STEPS_TO_TELL_NOISE} steps a side. Capture 20 or more."
    low, high = change.speedup_range
    if change.verdict == "within_noise":
        return f"It could be anything from {_longer(1 / high - 1)} to {_longer(1 / low - 1)}."
    low, high = (low, high) if change.verdict == "faster" else (1 / high, 1 / low)
    return f"That is beyond noise: it is probably between {units.times(low)} and {units.times(high)}."


def _longer(share: float) -> str:
    return f"{units.percent(abs(share))} {'longer' if share > 0 else 'shorter'}"


def _state(change: PipelineChange) -> str:
    before, after = change.before, change.after
    if after.verdict == "inconclusive":
        return ""
    if after.bottleneck is None:
        return f"Training is {'no longer' if before.bottleneck else 'not'} input-bound."
    return f"Training is {'still' if before.bottleneck else 'now'} input-bound, at {after.bottleneck}."


def _ms(value: float) -> str:
    return units.milliseconds(value) if value >= 0.0005 else "0"


def _difference(before: float, after: float) -> str:
    if before < after / 10:
        return f"+{_ms(after - before)}"
    return f"{after / before - 1:+.0%}" if abs(after - before) > 0.005 * before else ""


def _tone(before: float, after: float, change: PipelineChange) -> Tone:
    """Only what explains a real change is stressed."""
    whole = abs(change.after.step_ms - change.before.step_ms)
    if change.verdict not in ("faster", "slower") or abs(after - before) < 0.2 * whole:
        return ""
    return "better" if after < before else "worse"


def _loop(change: PipelineChange) -> Table:
    before, after = change.before, change.after

    def timed(label: str, old: float, new: float) -> Line:
        return Line(label, [_ms(old), _ms(new), _difference(old, new)], tone=_tone(old, new, change))

    def waits(side: Side) -> str:
        return units.percent(min(side.wait_ms / side.step_ms, 1) if side.step_ms else 0)

    lines = [
        timed("step time", before.step_ms, after.step_ms),
        timed("wait per step", before.wait_ms, after.wait_ms),
        Line("time spent waiting", [waits(before), waits(after), ""]),
    ]
    if startup_matters(before) or startup_matters(after):
        old, new = before.startup_ms, after.startup_ms
        lines.append(Line("start-up, not in the above", [_ms(old), _ms(new), _difference(old, new)]))
    lines.append(Line("steps captured", [f"{before.steps:,}", f"{after.steps:,}", ""]))
    return Table("Steady state", "Measure", ["before", "after", "change"], lines)


def _findings(change: PipelineChange) -> Table:
    def line(finding: FindingChange) -> Line:
        gains = [finding.predicted_speedup, finding.achieved_speedup]
        cells = [units.times(gain) if gain else NONE for gain in gains]
        tones: dict[str, Tone] = {"new": "worse", "resolved": "" if change.verdict == "slower" else "better"}
        return Line(
            _label(finding.rule),
            [*cells, finding.status],
            _label(finding.stage or ""),
            tones.get(finding.status, ""),
        )

    resolved = sum(finding.status == "resolved" for finding in change.findings)
    caption = "A prediction is for that fix alone; the gain achieved is of all changes together." * (
        resolved > 1
    )
    lines = [line(finding) for finding in change.findings[:MOST_FINDINGS]]
    return Table("Findings", "Rule", ["predicted", "achieved", "status"], lines, caption)


def _stages(change: PipelineChange) -> Table:
    def weight(stage: StageChange) -> float:
        return max(
            cost.own_ms_per_step + cost.wait_ms_per_step for cost in (stage.before, stage.after) if cost
        )

    shown = set(map(id, sorted(change.stages, key=weight)[-MOST_STAGES:]))
    lines = [_stage(stage, change) for stage in change.stages if id(stage) in shown]
    left_out = len(change.stages) - len(lines)
    caption = f"Left out: the {units.plural(left_out, 'cheapest stage')}." if left_out else ""
    if startup_matters(change.before) or startup_matters(change.after):
        caption = f"A stage's wait includes start-up. {caption}".strip()
    return Table(
        "Stages, per step", "Stage", ["work before", "after", "wait before", "after"], lines, caption
    )


def _stage(stage: StageChange, change: PipelineChange) -> Line:
    sides = stage.before, stage.after
    cells = [_ms(cost.own_ms_per_step) if cost else NONE for cost in sides]
    cells += [_ms(cost.wait_ms_per_step) if cost else NONE for cost in sides]
    old, new = (cost.wait_ms_per_step if cost else 0 for cost in sides)
    label = next(cost.label for cost in reversed(sides) if cost)
    return Line(_label(label), cells, _label(_what_happened(*sides)), _tone(old, new, change))


def _what_happened(before: Cost | None, after: Cost | None) -> str:
    if before is None or after is None:
        return "new" if after else "gone, or did not run"
    parts = [f"was {before.label}"] * (before.label != after.label)
    if (before.parallelism or 1) != (after.parallelism or 1):
        parts.append(f"parallel {before.parallelism or 1} to {after.parallelism or 1}")
    return "; ".join(parts)


def _label(text: str) -> str:
    return shortened(one_line(text), LONGEST_LABEL)
