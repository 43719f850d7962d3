"""Choose what a document shows of a result, however many runs, hosts and stages that holds."""

from typing import NamedTuple

from tfdata_doctor import units
from tfdata_doctor.report import wording
from tfdata_doctor.report.outline import distinct_labels, outline
from tfdata_doctor.result import Finding, HostGroup, Op, Pipeline, Result, Timeline

MOST_FIXES = 20
MOST_OPS = 8
MOST_HOST_GROUPS = 12


class Entry(NamedTuple):
    """A pipeline that stands for its group of hosts."""

    title: str  # as much of its run, hosts and name as tells it from the others
    pipeline: Pipeline


class Hosts(NamedTuple):
    headline: str
    groups: list[tuple[HostGroup, Pipeline]]
    unlisted: int


class Fix(NamedTuple):
    finding: Finding
    stage: str | None
    source: str | None


def entries(result: Result) -> list[Entry]:
    many_runs = len({group.run for group in result.host_groups}) > 1
    many_hosts = len({host for group in result.host_groups for host in group.hosts}) > 1
    found = []
    for group in result.host_groups:
        for pipeline in (result.pipelines[number] for number in group.pipelines):
            parts = [group.run] * many_runs + [wording.hosts(group)] * many_hosts
            parts += [pipeline.name] * (len(group.pipelines) > 1 or not parts)
            found.append(Entry(" · ".join(parts), pipeline))
    return found


def hosts(result: Result, run: str) -> Hosts | None:
    """None if the run has only one."""
    groups = [group for group in result.host_groups if group.run == run]
    if (count := sum(len(group.hosts) for group in groups)) < 2:
        return None
    straggler = next((group.straggler for group in groups if group.straggler), None)
    pace = f"{straggler} is the straggler: synchronous training runs at its pace."
    return Hosts(
        f"{units.plural(count, 'host')}. {pace if straggler else 'None lags behind.'}",
        [(group, result.pipelines[group.pipelines[0]]) for group in groups[:MOST_HOST_GROUPS]],
        sum(len(group.hosts) for group in groups[MOST_HOST_GROUPS:]),
    )


def fixes(pipeline: Pipeline) -> list[Fix]:
    labels = distinct_labels(outline(pipeline))
    return [
        Fix(finding, None, None)
        if finding.stage is None
        else Fix(finding, labels[finding.stage], pipeline.stages[finding.stage].source)
        for finding in pipeline.findings[:MOST_FIXES]
    ]


def timelines(pipeline: Pipeline) -> list[Timeline]:
    """In a very short capture the typical step is also the worst."""
    return list({timeline.step: timeline for timeline in pipeline.timelines[:2]}.values())


def costliest_ops(pipeline: Pipeline) -> list[tuple[Op, str]]:
    """Each with the label of its stage."""
    rows = outline(pipeline)
    labels = distinct_labels(rows)
    found = [(op, labels[row.stage.id]) for row in rows for op in row.stage.ops if op.ms_per_step >= 0.001]
    return sorted(found, key=lambda pair: -pair[0].ms_per_step)[:MOST_OPS]
