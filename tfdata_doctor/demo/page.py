"""The tour's HTML page, and its summary for the terminal."""

import dataclasses
import inspect
import os
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from markupsafe import Markup

from tfdata_doctor import units
from tfdata_doctor.demo.timed_runs import ExperimentResult, TimedRun
from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.report import advice, pages
from tfdata_doctor.report.figures.lane_chart import timeline_svg
from tfdata_doctor.result import Pipeline
from tfdata_doctor.rules.catalog import add_prefetch, parallelize_map

_MOST_FINDINGS = 3

Span = tuple[float, float]  # start and length


def render(outcomes: Sequence[ExperimentResult]) -> str:
    content = pages.fill(
        "demo.html",
        outcomes=outcomes,
        cores=outcomes[0].before.pipeline.cores or os.cpu_count(),
        tensorflow=tf.__version__,
        seconds=_seconds,
        code=_code,
        fixes=_fixes,
        timeline=_timeline,
        by_default=by_default,
    )
    return pages.document("A tour of tf.data performance", content)


def summary(outcomes: Sequence[ExperimentResult]) -> str:
    rows = [("", "as written", "TF's own fixes", "fixed", "faster")]
    for outcome in outcomes:
        runs = outcome.before, outcome.by_default, outcome.after
        before, default, after = (_seconds(run.seconds) for run in runs)
        rows.append((outcome.experiment.title, before, default, after, units.times(outcome.speedup)))
    return "\n".join("{:18}{:>12}{:>16}{:>10}{:>8}".format(*row) for row in rows)


def by_default(outcome: ExperimentResult) -> str:
    """What TensorFlow did to the slow code by itself, as its trace shows."""
    done = _own_fixes(outcome.before.pipeline, outcome.by_default.pipeline)
    if not done:
        return "TensorFlow does not make this change by itself."
    did = f"{' and '.join(done.values())}, so the slow code takes {_seconds(outcome.by_default.seconds)}"
    if done.keys() >= set(outcome.experiment.rules):
        return f"Today's TensorFlow applies this fix by itself. It {did}."
    change = "all these changes" if len(outcome.experiment.rules) > 1 else "this change"
    return f"TensorFlow does not make {change} by itself. It only {did}."


def _own_fixes(written: Pipeline, default: Pipeline) -> dict[str, str]:
    """What it did, by the rule that would have advised it."""
    before = {stage.kind for stage in written.stages}
    new = [stage for stage in default.stages if stage.kind not in before]
    done = {}
    if any(stage.kind == "Prefetch" for stage in new):
        done[add_prefetch.RULE.id] = "adds a final prefetch"
    if any("map" in stage.calls_in_code and stage.autotuned for stage in new):
        done[parallelize_map.RULE.id] = "makes the map parallel"
    if any(stage.kind == "MapAndBatch" for stage in new):
        done["fusion"] = "fuses the map with the batch"
    return done


def _fixes(outcome: ExperimentResult) -> list[advice.Suggestion]:
    """The best few, and any other that the experiment follows."""
    alone = advice.advice_for(dataclasses.replace(outcome.before.pipeline, plan=None))
    fixes = alone.steps + alone.others
    return [fix for fix in fixes if fix.number <= _MOST_FINDINGS or fix.rule in outcome.experiment.rules]


def _code(build: Callable[[], Any]) -> str:
    return textwrap.dedent(inspect.getsource(build)).replace("lambda:", "ds =", 1).rstrip(",\n")


def _timeline(outcome: ExperimentResult, run: TimedRun) -> Markup:
    """The whole run, to the scale of the longer of the two."""
    longest = max(each.pipeline.timelines[0].duration_ms for each in (outcome.before, outcome.after))
    whole = run.pipeline.timelines[0]
    whole = dataclasses.replace(whole, waiting=tuple(_outside(whole.waiting, whole.training)))
    return timeline_svg(run.pipeline, whole, duration_ms=longest, mark_step=False)


def _outside(spans: Sequence[Span], others: Sequence[Span]) -> list[Span]:
    """In a long timeline, the microseconds between steps are joined into what looks like one long wait."""
    mine, theirs = (Spans(*np.reshape(pairs, (-1, 2)).cumsum(axis=1).T) for pairs in (spans, others))
    left = mine.without(theirs)
    return list(zip(left.start.tolist(), left.durations.tolist(), strict=True))


def _seconds(seconds: float) -> str:
    return f"{seconds:.{1 if seconds >= 10 else 2 if seconds >= 0.1 else 3}f} s"
