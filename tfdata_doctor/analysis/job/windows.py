"""Choose the window that explains each loop of a job, and restate its diagnosis for the job."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

from tfdata_doctor import ops, units
from tfdata_doctor.analysis.job import gains, recurring
from tfdata_doctor.analysis.verdict import INPUT_BOUND, OPENINGS
from tfdata_doctor.ledger import Ledger, Period, Phase, Reader
from tfdata_doctor.result import LoopName, Pipeline, Verdict, Window
from tfdata_doctor.rules.job import JobLoop
from tfdata_doctor.rules.registry import is_about_speed

MATTERS = INPUT_BOUND / 2  # Of an input-bound job's two loops, one loses at least this share of it.
MOSTLY = 0.5
FILLING_STEPS = 3  # With empty buffers, the stages run one after another.
A_TRACE = 0.1  # A window that has less than this share of the job's waiting says nothing about its cause.

Windows = Mapping[str, Window]  # by run


def with_hidden_waits(ledger: Ledger, pipelines: Sequence[Pipeline]) -> Ledger:
    """A loop that reads inside a graph hides its waiting from the ledger. It is taken from the windows."""
    windows = {window.run: window for window in ledger.windows}
    full = recurring.drops_first_epoch(ledger)
    for role in get_args(LoopName):
        reader = getattr(ledger, role)
        seen = [
            (windows[one.run], one)
            for one in pipelines
            if one.role == role and one.run in windows and one.verdict != "inconclusive"
            if not (full and fills_cache(one, reader, windows))
        ]
        if reader and not reader.waits_known and seen:
            periods = tuple(_with_share(period, role, _share_at(period, seen)) for period in ledger.periods)
            ledger = replace(ledger, periods=periods, **{role: replace(reader, waits_known=True)})
    return ledger


def _share_at(period: Period, seen: list[tuple[Window, Pipeline]]) -> float:
    """By the latest window that began before the period ended."""
    seen = sorted(seen, key=lambda pair: (pair[0].start_s, pair[1].steps))
    window, pipeline = next((pair for pair in reversed(seen) if pair[0].start_s < period.end_s), seen[0])
    return pipeline.input_wait_fraction if window.epoch_starts > 1 else pipeline.steady_wait_fraction


def _with_share(period: Period, role: LoopName, share: float) -> Period:
    phase: Phase | None = getattr(period, role)
    if phase is None:
        return period
    lost_s = share * phase.model_s
    phase = replace(phase, model_s=phase.model_s - lost_s, wait_s=phase.wait_s + lost_s)
    return replace(period, training=phase) if role == "training" else replace(period, validation=phase)


def fills_cache(pipeline: Pipeline, reader: Reader | None, windows: Windows) -> bool:
    """Whether its waiting is that of a cache's first fill. A complete cache reads no stage."""
    window, readers = windows.get(pipeline.run), {stage.parent for stage in pipeline.stages}
    has_stage = any("cache" in stage.calls_in_code for stage in pipeline.stages)
    # The table that a patch gives to a function is no stage.
    before_cache: dict[int | None, bool] = {None: bool(reader and reader.caches and not has_stage)}
    for stage in pipeline.stages:
        fills = "cache" in stage.calls_in_code and stage.id in readers
        before_cache[stage.id] = before_cache[stage.parent] or fills
    share = sum(stage.wait_share for stage in pipeline.stages if before_cache[stage.id])
    return bool(window and window.fills_cache and share > MOSTLY and pipeline.input_wait_fraction > MATTERS)


def best_window(loop: JobLoop, pipelines: Sequence[Pipeline], windows: Windows) -> list[Pipeline]:
    """The loop's pipelines in one window, the costliest first. A loop may read several."""
    mine = [one for one in pipelines if one.role == loop.role and one.steps]

    def merit(pipeline: Pipeline) -> tuple[bool, float, bool, int]:
        window = windows.get(pipeline.run)
        explained = round(_explained(loop, pipeline, windows) / MATTERS)
        steady = bool(window and window.label != "warm-up" and not window.fills_cache)
        return not _is_past(loop, pipeline, windows), explained, steady, pipeline.steps

    if not mine:
        return []
    best = max([one for one in mine if not one.in_python] or mine, key=merit)
    kept = (one for one in mine if one is best or (one.run == best.run and not _is_built_alike(one, best)))
    # A dataset that the loop's Python reads is told of first if it is the cause, and otherwise not at all.
    ordered = sorted(kept, key=lambda one: (not one.in_python, -_waited_ms(one)))
    return ordered if _inner_share(ordered) > MOSTLY else [one for one in ordered if not one.in_python]


def outermost(pipelines: Sequence[Pipeline]) -> Pipeline:
    """The first whose steps are the model's."""
    return min(pipelines, key=lambda one: one.in_python)


def _inner_share(pipelines: Sequence[Pipeline]) -> float:
    """Of the loop's waiting: its Python waits in turn, for datasets that it reads."""
    if not (outer := [one for one in pipelines if not one.in_python]):
        return 1.0
    inner_ms = sum(_waited_ms(one) for one in pipelines if one.in_python)
    for_python_ms = sum(
        _waited_ms(one) * stage.wait_share
        for one in outer
        for stage in one.stages
        if stage.top_op in ops.PYTHON
    )
    return min(min(inner_ms, for_python_ms) / (sum(map(_waited_ms, outer)) or 1), 1.0)


def _is_built_alike(pipeline: Pipeline, other: Pipeline) -> bool:
    """By the same lines, as for another epoch or fold. One change then serves both."""
    code, others = ({(s.source, s.function) for s in one.stages if s.source} for one in (pipeline, other))
    return bool(code) and code == others


def _shown(loop: JobLoop, pipeline: Pipeline, windows: Windows) -> gains.Loss:
    """Of each kind of waiting in the job, how much the window has too: from 0 to 1."""
    time, window = loop.time, windows.get(pipeline.run)
    if loop.role == "training" and window and window.epoch_starts and not pipeline.startup_ms:
        # One iterator serves every epoch, so to the window an epoch's first wait is like any other.
        shown = min(pipeline.input_wait_fraction * time.seconds / (time.lost_s or 1e-9), 1)
        return gains.Loss(shown, shown)
    starts = max(time.steps / loop.steps_per_epoch, 1) if loop.steps_per_epoch else 1
    if time.restart_s > time.start_s:
        at_starts = pipeline.input_wait_fraction * time.seconds / time.restart_s
    else:
        at_starts = pipeline.startup_ms / 1000 * starts / (time.start_s or 1e-9)
    between = pipeline.steady_wait_fraction * (time.model_s + time.wait_s) / (time.wait_s or 1e-9)
    if time.start_s + time.restart_s <= FILLING_STEPS * starts * pipeline.wait_ms / 1000:
        at_starts = max(at_starts, between)  # A start is then only the wait for a first element.
    return gains.Loss(min(at_starts, 1), min(between, 1))


def _explained(loop: JobLoop, pipeline: Pipeline, windows: Windows) -> float:
    """The share of the job that is lost in ways that the window shows."""
    time, shown = loop.time, _shown(loop, pipeline, windows)
    return (shown.starts * (time.start_s + time.restart_s) + shown.steps * time.wait_s) / (loop.job_s or 1)


def _is_past(loop: JobLoop, pipeline: Pipeline, windows: Windows) -> bool:
    """Whether it shows a cache's first fill, and the loop has since lost much less."""
    return fills_cache(pipeline, loop.reader, windows) and (
        loop.time.lost_s <= pipeline.input_wait_fraction * loop.time.seconds / recurring.FILLING
    )


def has_remedy(pipeline: Pipeline) -> bool:
    return any(one.predicted_speedup and is_about_speed(one.rule) for one in pipeline.findings)


def _waited_ms(pipeline: Pipeline) -> float:
    return pipeline.wait_ms * pipeline.steps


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
    inner, parts = _inner_share(pipelines), defaultdict[int, float](float)
    for place, one in enumerate(pipelines):
        peers = {n: other for n, other in enumerate(pipelines) if other.in_python == one.in_python}
        waited_ms = sum(map(_waited_ms, peers.values()))
        own = _waited_ms(one) / waited_ms if waited_ms else place == 0
        alike = (n for n, other in peers.items() if one.in_python and _is_built_alike(one, other))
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
    past = _is_past(loop, pipeline, windows)
    cost = f"{units.percent(share)} of the job is lost while {name} waits for data"
    slowing, shown = gains.slowing(loop, outer), _shown(loop, outer, windows)
    takes_cores = has_remedy(pipeline) and not past and part * slowing >= INPUT_BOUND
    explains = takes_cores or (not past and _explained(loop, outer, windows) >= A_TRACE * share)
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
