"""Work out what changed between two results."""

from collections.abc import Iterator
from dataclasses import astuple

from tfdata_doctor import units
from tfdata_doctor.comparison import changes, steady
from tfdata_doctor.comparison.changes import Changes, FindingChange, JobChange, PipelineChange, Side
from tfdata_doctor.comparison.matching import Match, match_pipelines, match_stages
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.report.outline import Row, distinct_labels, outline
from tfdata_doctor.result import Finding, Job, Pipeline, Result, Times

MOST_PIPELINES = 8
STARTUP_MATTERS = 0.02  # of the whole loop


def changes_between(before: Result, after: Result) -> Changes:
    warnings = [f"Before: {text}" for text in before.warnings] + [f"After: {text}" for text in after.warnings]
    old, new = _comparable(before, warnings), _comparable(after, warnings)
    matched = match_pipelines(old, new)
    for when, side, compared in (("before", old, matched.keys()), ("after", new, matched.values())):
        alone = (pipeline for number, pipeline in enumerate(side) if number not in compared)
        warnings += [f"{pipeline.name} ran only {when}, and is not compared." for pipeline in alone]
    job = _job_change(before.job, after.job)
    if not job and (before.job or after.job):
        warnings.append(
            "Both sides must be whole jobs to compare epochs, so these are the profiled steps alone."
        )
    pipelines = tuple(_change(old[mine], new[theirs], job) for mine, theirs in matched.items())
    return Changes(before.path, after.path, pipelines, tuple(warnings), job)


def _job_change(before: Job | None, after: Job | None) -> JobChange | None:
    """An epoch of each, or the time for each training step if one of them never ended an epoch."""
    if not (before and after and before.recurring.seconds and after.recurring.seconds):
        return None
    by_epoch = before.epoch_s and after.epoch_s
    if not (by_epoch or (before.steps and after.steps)):
        return None
    paces, sides = [], []
    for job in (before, after):
        seconds = (by_epoch and job.epoch_s) or job.recurring.seconds / job.steps
        times = Times(
            *(round(part * (seconds / job.recurring.seconds), 9) for part in astuple(job.recurring))
        )
        paces.append(steady.job_pace(job, seconds))
        sides.append(
            changes.JobSide(
                job.run, job.verdict, job.epochs, job.input_wait_fraction, round(seconds, 9), times
            )
        )
    return JobChange(*steady.judge(*paces), "epoch" if by_epoch else "step", *sides)


def _comparable(result: Result, warnings: list[str]) -> list[Pipeline]:
    """Those of the host that sets the pace."""
    run = result.host_groups[0].run
    groups = [group for group in result.host_groups if group.run == run]
    if len(groups) < len(result.host_groups):
        warnings.append(f"{result.path} holds several runs. Compared is the one that waits most, {run}.")
    group = next((group for group in groups if group.straggler), groups[0])
    timed = [p for p in map(result.pipelines.__getitem__, group.pipelines) if p.steps and p.step_ms]
    if not timed:
        raise TfdataDoctorError(
            f"{result.path} holds no whole step, so there is nothing to compare. Capture for longer."
        )
    return ([pipeline for pipeline in timed if not pipeline.background] or timed)[:MOST_PIPELINES]


def _change(before: Pipeline, after: Pipeline, job: JobChange | None) -> PipelineChange:
    old, new, matches = _Costs(before), _Costs(after), match_stages(before, after)
    verdict, speedup, spread = steady.judge(old.pace, new.pace)
    # A prediction is for the whole loop, start-up included, so the gain set against it is too.
    achieved = job.speedup if job else before.step_ms / after.step_ms if startup_matters(before) else speedup
    stages = tuple(changes.StageChange(old.of(match.before), new.of(match.after)) for match in matches)
    findings, notes = _findings(old, new, matches, achieved), tuple(_notes(before, after, matches))
    return PipelineChange(
        after.name, verdict, speedup, spread, old.side(), new.side(), stages, findings, notes
    )


def startup_matters(side: Pipeline | Side) -> bool:
    return side.startup_ms > STARTUP_MATTERS * side.steps * side.step_ms


class _Costs:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.pace = pipeline, steady.steady_pace(pipeline)
        self.labels = distinct_labels(outline(pipeline))

    def side(self) -> Side:
        pipeline = self.pipeline
        return Side(
            run=pipeline.run,
            host=pipeline.host,
            verdict=pipeline.verdict,
            bottleneck=self.labels[pipeline.bottleneck.id] if pipeline.bottleneck else None,
            steps=pipeline.steps,
            step_ms=round(self.pace.step_ms, 6),
            wait_ms=round(self.pace.wait_ms, 6),
            startup_ms=pipeline.startup_ms,
            series=pipeline.series,
        )

    def of(self, rows: list[Row]) -> changes.StageCost | None:
        if not rows:
            return None
        # The stages' shares are of all the wait, so start-up cannot be taken out of them.
        wait_ms = self.pipeline.wait_ms if startup_matters(self.pipeline) else self.pace.wait_ms
        return changes.StageCost(
            label=", ".join(self.labels[row.stage.id] for row in rows),
            own_ms_per_step=round(sum(row.own_ms_per_step for row in rows), 6),
            wait_ms_per_step=round(sum(row.wait_share for row in rows) * wait_ms, 6),
            parallelism=max(rows, key=lambda row: row.own_ms_per_step).stage.parallelism,
        )

    def findings(self, groups: list[list[Row]]) -> dict[tuple[str, int | None], Finding]:
        """By rule, and by the number of the match that its stage is in."""
        match: dict[int | None, int] = {
            stage.id: number
            for number, rows in enumerate(groups)
            for row in rows
            for stage in (row.stage, *row.folded_in)
        }
        return {(finding.rule, match.get(finding.stage)): finding for finding in self.pipeline.findings}

    def label(self, finding: Finding) -> str | None:
        return None if finding.stage is None else self.labels[finding.stage]


def _findings(old: _Costs, new: _Costs, matches: list[Match], achieved: float) -> tuple[FindingChange, ...]:
    before = old.findings([match.before for match in matches])
    after = new.findings([match.after for match in matches])
    resolved, remaining = [], []
    for key, one in before.items():
        if same := after.pop(key, None):
            remaining.append(FindingChange(one.rule, new.label(same), "remains", one.predicted_speedup, None))
        else:
            resolved.append(
                FindingChange(one.rule, old.label(one), "resolved", one.predicted_speedup, achieved)
            )
    added = [
        FindingChange(one.rule, new.label(one), "new", one.predicted_speedup, None) for one in after.values()
    ]
    return (*resolved, *remaining, *added)


def _notes(before: Pipeline, after: Pipeline, matches: list[Match]) -> Iterator[str]:
    if before.cores and after.cores and before.cores != after.cores:
        yield f"The number of cores went from {before.cores:g} to {after.cores:g}."
    old, new = _batch_size(before), _batch_size(after)
    if old and new and old != new:
        yield f"The batch size went from {old} to {new}, so a step is not the same amount of work."
    if sum(bool(match.before and match.after) for match in matches) < len(matches) / 2:
        yield "Few stages match. Check that these are captures of the same job."
    old_ms, new_ms = before.step_ms - before.wait_ms, after.step_ms - after.wait_ms
    if abs(new_ms - old_ms) > max(0.5 * abs(after.step_ms - before.step_ms), 0.1 * before.step_ms):
        yield (
            f"Apart from waiting, a step went from {units.milliseconds(old_ms)} "
            f"to {units.milliseconds(new_ms)}: the model changed, or its share of the CPU did."
        )


def _batch_size(pipeline: Pipeline) -> object:
    return next(filter(None, (stage.parameters.get("batch_size") for stage in pipeline.stages)), None)
