"""Share a loop's lost time among its pipelines, and restate their diagnoses for the job."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tfdata_doctor import units
from tfdata_doctor.analysis.job import gains
from tfdata_doctor.analysis.job.windows import (
    MATTERS,
    Windows,
    explained_by,
    inner_share,
    is_built_alike,
    is_past,
    outermost,
    shown_by,
    waited_ms,
)
from tfdata_doctor.analysis.verdict import INPUT_BOUND, OPENINGS
from tfdata_doctor.result import Pipeline, Verdict
from tfdata_doctor.rules.job import JobLoop
from tfdata_doctor.rules.registry import is_about_speed

A_TRACE = 0.1  # A window that has less than this share of the job's waiting says nothing about its cause.


def has_remedy(pipeline: Pipeline) -> bool:
    return any(one.predicted_speedup and is_about_speed(one.rule) for one in pipeline.findings)


def for_the_job(
    pipelines: list[Pipeline], loop: JobLoop, verdict: Verdict, windows: Windows
) -> list[Pipeline]:
    """`pipelines` are one loop's. They share its lost time as they share the window's waiting."""
    main = outermost(pipelines)
    return [
        _restated(one, number, part, loop, verdict, windows, main if one.in_python else one)
        for number, (one, part) in enumerate(_parts(pipelines), 1)
    ]


def _parts(pipelines: Sequence[Pipeline]) -> list[tuple[Pipeline, float]]:
    """Python may build its dataset anew for each pass or file. The first build then has the parts of all."""
    inner, parts = inner_share(pipelines), defaultdict[int, float](float)
    for place, one in enumerate(pipelines):
        peers = {n: other for n, other in enumerate(pipelines) if other.in_python == one.in_python}
        all_ms = sum(map(waited_ms, peers.values()))
        own = waited_ms(one) / all_ms if all_ms else place == 0
        alike = (n for n, other in peers.items() if one.in_python and is_built_alike(one, other))
        parts[next(alike, place)] += own * (inner if one.in_python else 1 - inner)
    return [(pipelines[place], part) for place, part in parts.items()]


def _restated(
    pipeline: Pipeline,
    number: int,
    part: float,
    loop: JobLoop,
    verdict: Verdict,
    windows: Windows,
    outer: Pipeline,
) -> Pipeline:
    """The model's steps are seen in `outer`, which is the pipeline or the one whose Python reads it."""
    share = min(part * loop.time.lost_s / (loop.job_s or 1), 1)
    name, notes = f"{loop.role} #{number}" if number > 1 else loop.role, []
    past = is_past(loop, pipeline, windows)
    cost = f"{units.percent(share)} of the job is lost while {name} waits for data"
    slowing, shown = gains.slowing(loop, outer), shown_by(loop, outer, windows)
    takes_cores = has_remedy(pipeline) and not past and part * slowing >= INPUT_BOUND
    explains = takes_cores or (not past and explained_by(loop, outer, windows) >= A_TRACE * share)
    if verdict == "input_bound" and (part if number > 1 else 1) * loop.time.lost_s < MATTERS * loop.job_s:
        if takes_cores:
            cost = f"{name}'s input takes the model's cores"
            busiest = max(pipeline.stages, key=lambda one: one.own_ms_per_step)
            notes.append(f"The input of {name} hardly makes it wait, but takes the model's cores.")
            pipeline = replace(pipeline, bottleneck=busiest, cautions=(*notes, *pipeline.cautions))
        else:
            verdict = "not_input_bound"
    if past:
        notes.append("This window was recorded while the cache filled, which happens only once.")
    if verdict == "input_bound" and not explains:
        notes.append(f"No window caught the waiting of {loop.role}, so the stages below do not explain it.")
    if verdict == "not_input_bound" or (verdict == "input_bound" and not explains):
        kept = tuple(finding for finding in pipeline.findings if not is_about_speed(finding.rule))
        plan = pipeline.plan if pipeline.plan and all(step in kept for step in pipeline.plan.steps) else None
        pipeline = replace(pipeline, findings=kept, plan=plan, bottleneck=None, unknowns=())
    elif verdict == "input_bound":
        most_waited = max(pipeline.stages, key=lambda stage: stage.wait_share)
        starts, steps = gains.in_job(loop, outer)
        steps = steps if shown.steps >= A_TRACE else slowing  # That needs no waiting.
        loss = gains.Loss(part * starts * (shown.starts >= A_TRACE), part * steps)
        pipeline = gains.for_an_epoch(replace(pipeline, bottleneck=pipeline.bottleneck or most_waited), loss)
    window = windows.get(pipeline.run)
    return replace(
        pipeline,
        name=name,
        verdict=verdict,
        summary=f"{OPENINGS[verdict]}: {cost}",
        notes=(*notes, *(() if past else pipeline.notes)),
        job_wait_fraction=round(share, 6),
        window=window.label if window else None,
    )
