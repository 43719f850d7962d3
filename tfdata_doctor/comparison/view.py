"""A comparison in words and tables, which every format then sets in its own way."""

from dataclasses import dataclass
from typing import Literal

from tfdata_doctor import units
from tfdata_doctor.comparison.changes import Changes, Cost, FindingChange, PipelineChange, Side, StageChange
from tfdata_doctor.comparison.measure import startup_matters
from tfdata_doctor.comparison.steady import STEPS_TO_TELL_NOISE
from tfdata_doctor.report.terminal import one_line, shortened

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
    change: PipelineChange
    name: str | None  # if there are several
    headline: str
    lead: str
    loop: Table
    tables: list[Table]


def views(changes: Changes) -> list[View]:
    return [
        View(
            change,
            change.name if len(changes.pipelines) > 1 else None,
            _headline(change),
            f"{_noise(change)} {_state(change)}",
            _loop(change),
            [table for table in (_findings(change), _stages(change)) if table.lines],
        )
        for change in changes.pipelines
    ]


def _headline(change: PipelineChange) -> str:
    before, after = units.milliseconds(change.before.step_ms), units.milliseconds(change.after.step_ms)
    verdict = {
        "faster": f"{units.times(change.speedup)} faster",
        "slower": f"{units.times(1 / change.speedup)} slower",
        "within_noise": "No change beyond noise",
        "too_few_steps": "Too few steps to tell",
    }[change.verdict]
    return f"{verdict}: a step went from {before} to {after}"


def _noise(change: PipelineChange) -> str:
    if change.speedup_range is None:
        return (
            f"Telling a change from noise takes {STEPS_TO_TELL_NOISE} steps on each side. Capture 20 or more."
        )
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
