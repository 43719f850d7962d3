"""Choose the window that explains each loop of a job."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

from tfdata_doctor import ops
from tfdata_doctor.analysis.job import gains, recurring
from tfdata_doctor.analysis.verdict import INPUT_BOUND
from tfdata_doctor.ledger import Ledger, Period, Phase, Reader
from tfdata_doctor.result import LoopName, Pipeline, Window
from tfdata_doctor.rules.job import JobLoop

MATTERS = INPUT_BOUND / 2  # Of an input-bound job's two loops, one loses at least this share of it.
MOSTLY = 0.5
FILLING_STEPS = 3  # With empty buffers, the stages run one after another.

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
        explained = round(explained_by(loop, pipeline, windows) / MATTERS)
        steady = bool(window and window.label != "warm-up" and not window.fills_cache)
        return not is_past(loop, pipeline, windows), explained, steady, pipeline.steps

    if not mine:
        return []
    best = max([one for one in mine if not one.in_python] or mine, key=merit)
    if _names_the_restart(loop, best):  # Their waiting in a window says nothing of the others' shares.
        return [best]
    kept = (one for one in mine if one is best or (one.run == best.run and not is_built_alike(one, best)))
    # A dataset that the loop's Python reads is told of first if it is the cause, and otherwise not at all.
    ordered = sorted(kept, key=lambda one: (not one.in_python, -waited_ms(one)))
    return ordered if inner_share(ordered) > MOSTLY else [one for one in ordered if not one.in_python]


def outermost(pipelines: Sequence[Pipeline]) -> Pipeline:
    """The first whose steps are the model's."""
    return min(pipelines, key=lambda one: one.in_python)


def inner_share(pipelines: Sequence[Pipeline]) -> float:
    """Of the loop's waiting: its Python waits in turn, for datasets that it reads."""
    if not (outer := [one for one in pipelines if not one.in_python]):
        return 1.0
    inner_ms = sum(waited_ms(one) for one in pipelines if one.in_python)
    for_python_ms = sum(
        waited_ms(one) * stage.wait_share
        for one in outer
        for stage in one.stages
        if stage.top_op in ops.PYTHON
    )
    return min(min(inner_ms, for_python_ms) / (sum(map(waited_ms, outer)) or 1), 1.0)


def is_built_alike(pipeline: Pipeline, other: Pipeline) -> bool:
    """By the same lines, as for another epoch or fold. One change then serves both."""
    code, others = ({(s.source, s.function) for s in one.stages if s.source} for one in (pipeline, other))
    return bool(code) and code == others


def _names_the_restart(loop: JobLoop, pipeline: Pipeline) -> bool:
    """Its advice is on the line that makes an iterator for each step, which is most of the loop's loss."""
    lines = [one.source for one in pipeline.findings if one.rule == "iterator-restart" and one.source]
    return loop.time.restart_s > MOSTLY * loop.time.lost_s and loop.reader.restart_source in lines


def shown_by(loop: JobLoop, pipeline: Pipeline, windows: Windows) -> gains.Loss:
    """Of each kind of waiting in the job, how much the window has too: from 0 to 1."""
    time, window = loop.time, windows.get(pipeline.run)
    is_named = _names_the_restart(loop, pipeline)
    if loop.role == "training" and window and window.epoch_starts and not (pipeline.startup_ms or is_named):
        # One iterator serves every epoch, so to the window an epoch's first wait is like any other.
        shown = min(pipeline.input_wait_fraction * time.seconds / (time.lost_s or 1e-9), 1)
        return gains.Loss(shown, shown)
    starts = max(time.steps / loop.steps_per_epoch, 1) if loop.steps_per_epoch else 1
    if is_named:
        at_starts = 1.0  # Most of it may go to building the iterator, which is no waiting in a window.
    elif time.restart_s > time.start_s:
        at_starts = pipeline.input_wait_fraction * time.seconds / time.restart_s
    else:
        at_starts = pipeline.startup_ms / 1000 * starts / (time.start_s or 1e-9)
    between = pipeline.steady_wait_fraction * (time.model_s + time.wait_s) / (time.wait_s or 1e-9)
    if time.start_s + time.restart_s <= FILLING_STEPS * starts * pipeline.wait_ms / 1000:
        at_starts = max(at_starts, between)  # A start is then only the wait for a first element.
    return gains.Loss(min(at_starts, 1), min(between, 1))


def explained_by(loop: JobLoop, pipeline: Pipeline, windows: Windows) -> float:
    """The share of the job that is lost in ways that the window shows."""
    time, shown = loop.time, shown_by(loop, pipeline, windows)
    return (shown.starts * (time.start_s + time.restart_s) + shown.steps * time.wait_s) / (loop.job_s or 1)


def is_past(loop: JobLoop, pipeline: Pipeline, windows: Windows) -> bool:
    """Whether it shows a cache's first fill, and the loop has since lost much less."""
    return fills_cache(pipeline, loop.reader, windows) and (
        loop.time.lost_s <= pipeline.input_wait_fraction * loop.time.seconds / recurring.FILLING
    )


def waited_ms(pipeline: Pipeline) -> float:
    return pipeline.wait_ms * pipeline.steps
