"""Phrases that every format words the same way."""

from tfdata_doctor import units
from tfdata_doctor.result import Finding, HostGroup, Pipeline, Stage

MOST_HOST_NAMES = 3


def facts(pipeline: Pipeline) -> list[str]:
    """The few numbers that go under the verdict."""
    if not pipeline.steps:
        return []
    found = [f"{units.plural(pipeline.steps, 'step')} of {units.milliseconds(pipeline.step_ms)}"]
    if pipeline.cores:
        found.append(units.plural(pipeline.cores, "core"))
    if pipeline.verdict == "input_bound" and pipeline.ceiling_speedup:
        found.append(f"{units.times(pipeline.ceiling_speedup)} faster if input were free")
    return found


def gain(finding: Finding) -> str:
    """`about 1.8× faster (1.6–2.0), if …`, or as much of that as is known."""
    parts = []
    if finding.predicted_speedup is not None and finding.predicted_speedup < 1.05:
        parts.append(f"no gain until {finding.next_limit} is faster too")
    elif finding.predicted_speedup is not None:
        low, high = map(units.number, finding.speedup_range or (0, 0))
        parts.append(
            f"about {units.times(finding.predicted_speedup)} faster"
            + (f" ({low}–{high})" if low != high else "")
        )
    return ", ".join([*parts, *filter(None, [finding.condition])])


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
