"""A comparison in words and tables, and its pages."""

import math
from collections.abc import Iterable
from dataclasses import astuple
from typing import NamedTuple

from tfdata_doctor import units
from tfdata_doctor.comparison.changes import Changes, JobChange, Outcome, PipelineChange, StageChange
from tfdata_doctor.comparison.differences import startup_matters
from tfdata_doctor.comparison.steady import STEPS_TO_TELL_NOISE
from tfdata_doctor.report import formats
from tfdata_doctor.report.blocks import Block, Prose, Sections, Table, TableLine
from tfdata_doctor.report.job_view import KINDS, WORTH_NAMING
from tfdata_doctor.result import Series

MOST_STAGES = 40
MOST_FINDINGS = 30
NONE = "–"


class Sheet(NamedTuple):
    verdict: Outcome
    name: str  # if there are several
    headline: str
    lead: str
    notes: tuple[str, ...]
    loop: Table
    tables: list[Table]
    series: dict[str, Series]  # by title


@formats.drafts.register
def _drafts(changes: Changes, verbose: bool = False) -> Iterable[Sections]:
    sections: list[list[Block]] = []
    for sheet in sheets(changes):
        opening = [Prose(sheet.name, "quiet"), Prose(sheet.headline, sheet.verdict), Prose(sheet.lead)]
        sections.append([*opening, *(Prose(note, "note") for note in sheet.notes)])
        sections += [[table] for table in (sheet.loop, *sheet.tables)]
    return [sections]


@formats.page.register
def _page(changes: Changes, in_cell: bool = False) -> str:
    from tfdata_doctor.report import pages
    from tfdata_doctor.report.figures.step_chart import steps_to_one_scale

    shown = [(sheet, steps_to_one_scale(sheet.series)) for sheet in sheets(changes)]
    content = pages.fill("comparison.html", changes=changes, views=shown)
    return pages.fragment(content) if in_cell else pages.document(shown[0][0].headline, content)


def sheets(changes: Changes) -> list[Sheet]:
    if changes.job:
        return [_of_job(changes.job, changes.pipelines)]
    return [_of_steps(change, named=len(changes.pipelines) > 1) for change in changes.pipelines]


def _of_steps(change: PipelineChange, named: bool) -> Sheet:
    sides = before, after = change.before, change.after
    waits = [min(side.wait_ms / side.step_ms, 1) if side.step_ms else 0 for side in sides]
    whole_ms = _real_ms(change, before.step_ms, after.step_ms)
    lines = [
        _timed("step time", before.step_ms, after.step_ms, whole_ms),
        _timed("wait per step", before.wait_ms, after.wait_ms, whole_ms),
        TableLine("time spent waiting", [*map(units.percent, waits), ""]),
    ]
    if any(map(startup_matters, sides)):
        lines.append(_timed("start-up, not in the above", before.startup_ms, after.startup_ms, math.inf))
    lines.append(TableLine("steps captured", [f"{before.steps:,}", f"{after.steps:,}", ""]))
    state = _state("Training", bool(before.bottleneck), bool(after.bottleneck), after.bottleneck)
    return Sheet(
        change.verdict,
        f"Pipeline: {change.name}" if named else "",
        _headline(change, "a step", before.step_ms, after.step_ms),
        _lead(change, state),
        change.notes,
        Table("Steady state", ["before", "after", "change"], lines),
        _tables(change),
        {"Before": before.series, "After": after.series},
    )


def _of_job(job: JobChange, pipelines: tuple[PipelineChange, ...]) -> Sheet:
    """The windows of two jobs may be of different moments, so their steps are not set against each other."""
    unit, before, after = "an epoch" if job.unit == "epoch" else "a step", job.before, job.after
    old_ms, new_ms = 1000 * before.seconds, 1000 * after.seconds
    whole_ms = _real_ms(job, old_ms, new_ms)
    lines = [_timed("in all", old_ms, new_ms, whole_ms)]
    lines += [
        _timed(name, 1000 * old, 1000 * new, whole_ms)
        for (_, name), old, new in zip(KINDS, astuple(before.times), astuple(after.times), strict=True)
        if old > WORTH_NAMING * before.seconds or new > WORTH_NAMING * after.seconds
    ]
    lines.append(TableLine("epochs run", [f"{before.epochs:,}", f"{after.epochs:,}", ""]))
    tables = [
        table._replace(title=f"{table.title}: {change.name}") if len(pipelines) > 1 else table
        for change in pipelines
        for table in _tables(change)
        if "input_bound" in (change.before.verdict, change.after.verdict)
    ]
    return Sheet(
        job.verdict,
        "",
        _headline(job, unit, old_ms, new_ms),
        _lead(job, _state("The job", before.verdict == "input_bound", after.verdict == "input_bound")),
        tuple(dict.fromkeys(note for change in pipelines for note in change.notes)),
        Table(unit.capitalize(), ["before", "after", "change"], lines),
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
    before, after = units.duration(before_ms / 1000), units.duration(after_ms / 1000)
    return f"{verdict}: {unit} went from {before} to {after}"


def _lead(change: PipelineChange | JobChange, state: str) -> str:
    low, high = change.speedup_range or (1, 1)
    if change.speedup_range is None:
        noise = f"Telling a change from noise takes {STEPS_TO_TELL_NOISE} steps a side. Capture 20 or more."
    elif change.verdict == "within_noise":
        noise = f"It could be anything from {_longer(1 / high - 1)} to {_longer(1 / low - 1)}."
    else:
        low, high = (low, high) if change.verdict == "faster" else (1 / high, 1 / low)
        noise = f"That is beyond noise: it is probably between {units.times(low)} and {units.times(high)}."
    return noise if change.after.verdict == "inconclusive" else f"{noise} {state}"


def _longer(share: float) -> str:
    return f"{units.percent(abs(share))} {'longer' if share > 0 else 'shorter'}"


def _state(subject: str, was: bool, now: bool, bottleneck: str | None = None) -> str:
    state = ("still" if was else "now") if now else "no longer" if was else "not"
    return f"{subject} is {state} input-bound" + (f", at {bottleneck}." if bottleneck else ".")


def _ms(value: float) -> str:
    return units.milliseconds(value) if value >= 0.0005 else "0"


def _real_ms(change: PipelineChange | JobChange, before_ms: float, after_ms: float) -> float:
    return abs(after_ms - before_ms) if change.verdict in ("faster", "slower") else math.inf


def _tone(before: float, after: float, whole: float) -> str:
    """Only what explains a real change, of `whole`, is stressed."""
    return "" if abs(after - before) < 0.2 * whole else "better" if after < before else "worse"


def _timed(label: str, before: float, after: float, whole: float) -> TableLine:
    if before < after / 10:
        change = f"+{_ms(after - before)}"
    else:
        change = f"{after / before - 1:+.0%}" if abs(after - before) > 0.005 * before else ""
    return TableLine(label, [_ms(before), _ms(after), change], tone=_tone(before, after, whole))


def _tables(change: PipelineChange) -> list[Table]:
    return [table for table in (_findings(change), _stages(change)) if table.lines]


def _findings(change: PipelineChange) -> Table:
    tones = {"new": "worse", "resolved": "" if change.verdict == "slower" else "better"}
    lines, caption = [], ""
    for one in change.findings[:MOST_FINDINGS]:
        gains = [
            units.times(gain) if gain else NONE for gain in (one.predicted_speedup, one.achieved_speedup)
        ]
        stage = [one.stage] if one.stage else []
        lines.append(TableLine(one.rule, [*gains, one.status], stage, tones.get(one.status, "")))
    if sum(finding.status == "resolved" for finding in change.findings) > 1:
        caption = "A prediction is for that fix alone; the gain achieved is of all changes together."
    return Table("Findings", ["predicted", "achieved", "status"], lines, caption)


def _stages(change: PipelineChange) -> Table:
    def weight(stage: StageChange) -> float:
        return max(one.own_ms_per_step + one.wait_ms_per_step for one in (stage.before, stage.after) if one)

    shown = set(map(id, sorted(change.stages, key=weight)[-MOST_STAGES:]))
    whole_ms = _real_ms(change, change.before.step_ms, change.after.step_ms)
    lines = [_stage(stage, whole_ms) for stage in change.stages if id(stage) in shown]
    left_out = len(change.stages) - len(lines)
    caption = f"Left out: the {units.plural(left_out, 'cheapest stage')}." if left_out else ""
    if startup_matters(change.before) or startup_matters(change.after):
        caption = f"A stage's wait includes start-up. {caption}".strip()
    header = ["work before", "after", "wait before", "after"]
    return Table("Stages, per step", header, lines, caption)


def _stage(stage: StageChange, whole_ms: float) -> TableLine:
    sides = before, after = stage.before, stage.after
    cells = [_ms(cost.own_ms_per_step) if cost else NONE for cost in sides]
    cells += [_ms(cost.wait_ms_per_step) if cost else NONE for cost in sides]
    old_ms, new_ms = (cost.wait_ms_per_step if cost else 0 for cost in sides)
    if before and after:
        old, new = before.parallelism or 1, after.parallelism or 1
        happened = [f"was {before.label}"] if before.label != after.label else []
        happened += [f"parallel {old} to {new}"] if old != new else []
    else:
        happened = ["new" if after else "gone, or did not run"]
    label = next(cost.label for cost in (after, before) if cost)
    return TableLine(label, cells, happened, _tone(old_ms, new_ms, whole_ms))
