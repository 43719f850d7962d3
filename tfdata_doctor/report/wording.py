"""Phrases that every format words the same way."""

import re

from tfdata_doctor import units
from tfdata_doctor.result import HostGroup, Pipeline, Stage

MOST_HOST_NAMES = 3
# A command or a setting, as our own messages quote one.
COMMAND = re.compile(
    r"`((?:tfdata-doctor |pip install |git lfs |profile_batch=|options\.|tf\.)[\w .,:=()-]+)`"
)


def facts(pipeline: Pipeline) -> list[str]:
    """The few numbers that go under the verdict."""
    if not pipeline.steps:
        return []
    found = [f"{units.plural(pipeline.steps, 'step')} of {units.milliseconds(pipeline.step_ms)}"]
    found[0] += once_drained(pipeline)
    if pipeline.cores:
        found.append(units.plural(pipeline.cores, "core"))
    if pipeline.verdict == "input_bound" and pipeline.ceiling_speedup:
        found.append(f"{units.times(pipeline.ceiling_speedup)} faster if input were free")
    return found


def once_drained(pipeline: Pipeline) -> str:
    """Buffers fill while the profiler starts, which flatters the mean. Gains are for the steady step."""
    slower = pipeline.steady_step_ms > 1.08 * pipeline.step_ms
    return f" ({units.milliseconds(pipeline.steady_step_ms)} once steady)" if slower else ""


def gain(speedup: float, span: tuple[float, float] | None) -> str:
    low, high = map(units.number, span or (0, 0))
    return f"about {units.times(speedup)} faster" + (f" ({low}–{high})" if low != high else "")


def ops(stage: Stage, most: int = 3) -> list[str]:
    return [f"{op.type} {units.percent(op.share)}" for op in stage.ops[:most] if op.share >= 0.05]


def hosts(group: HostGroup) -> str:
    shown = ", ".join(group.hosts[:MOST_HOST_NAMES])
    more = len(group.hosts) - MOST_HOST_NAMES
    return f"{shown} and {more} more" if more > 0 else shown


def diagnosis_in_brief(pipeline: Pipeline) -> str:
    waits = f"waits {units.percent(pipeline.input_wait_fraction)}"
    if pipeline.bottleneck:
        return f"input-bound at {pipeline.bottleneck.label}, {waits}"
    return f"not input-bound, {waits}" if pipeline.verdict == "not_input_bound" else "inconclusive"


def why_no_fix(pipeline: Pipeline) -> str:
    return {
        "not_input_bound": "Nothing to change: a faster input would hardly speed this job up.",
        "input_bound": "No rule has a change that would help.",
        "inconclusive": "This capture is too short to advise on.",
    }[pipeline.verdict]


def wait_matters(pipeline: Pipeline) -> bool:
    """Shares of a wait that hardly exists would only alarm."""
    return pipeline.input_wait_fraction >= 0.02


def sentence(phrase: str) -> str:
    return f"{phrase[:1].upper()}{phrase[1:]}."


def undecided_rules(pipeline: Pipeline) -> list[tuple[str, str]]:
    """Each reason once, after the rules that gave it."""
    rules: dict[str, list[str]] = {}
    for unknown in pipeline.unknowns:
        rules.setdefault(f"{unknown.reason} {unknown.remedy}", []).append(unknown.rule)
    return [(", ".join(ids) if len(ids) <= 3 else f"{len(ids)} rules", why) for why, ids in rules.items()]


def unknowns(pipeline: Pipeline) -> list[tuple[str, str]]:
    """What the rules could not tell, then what the capture lacks: each as a subject and its explanation."""
    found = undecided_rules(pipeline)
    remedy = "Capture with `tfdata-doctor run train.py` to record"
    if not pipeline.cpu:
        found.append(("CPU use", f"In a trace, computing and sleeping look alike. {remedy} it."))
    if not any(stage.source for stage in pipeline.stages):
        found.append(("Source lines", f"A trace does not say which line made a stage. {remedy} them."))
    return found
