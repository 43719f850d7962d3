"""What every format shows of a result, and in which words, however many runs, hosts and stages that holds."""

from itertools import compress
from typing import NamedTuple

from tfdata_doctor import units
from tfdata_doctor.report import wording
from tfdata_doctor.report.outline import Row, distinct_labels, outline
from tfdata_doctor.result import Job, Op, Pipeline, Result, Timeline

MOST_OPS = 8
MOST_HOST_GROUPS = 12


class Listed(NamedTuple):
    """A pipeline that stands for its group of hosts."""

    title: str  # as much of its run, hosts and name as tells it from the others
    pipeline: Pipeline


class Hosts(NamedTuple):
    headline: str
    groups: list[tuple[int, str, str]]  # how many hosts, their diagnosis, and their names
    unlisted: int


class Cells(NamedTuple):
    """A stage's numbers. One that is too small to matter is empty."""

    waited: str
    work: str
    parallel: str


class Overview(NamedTuple):
    """A page leads with the costliest pipeline, and lists the others after it."""

    pipeline: Pipeline
    job: Job | None
    hosts: Hosts | None
    subject: list[str]  # its run, and its host and name if there are several
    others: list[Listed]

    @property
    def summary(self) -> str:
        return (self.job or self.pipeline).summary


def overview(result: Result) -> Overview:
    many_runs = len({group.run for group in result.host_groups}) > 1
    many_hosts = len({host for group in result.host_groups for host in group.hosts}) > 1
    listed = []
    for group in result.host_groups:
        for pipeline in (result.pipelines[number] for number in group.pipelines):
            named = len(group.pipelines) > 1 or not (many_runs or many_hosts)
            parts = compress([group.run, wording.hosts(group), pipeline.name], [many_runs, many_hosts, named])
            listed.append(Listed(" · ".join(parts), pipeline))
    (_, first), *others = listed
    job, its_hosts = job_of(result, first), hosts(result, first.run)
    subject = compress([first.run, first.host, first.name], [True, its_hosts, others and not job])
    return Overview(first, job, its_hosts, list(subject), others)


def hosts(result: Result, run: str, most_groups: int | None = MOST_HOST_GROUPS) -> Hosts | None:
    """None if the run has only one."""
    groups = [group for group in result.host_groups if group.run == run]
    if (count := sum(len(group.hosts) for group in groups)) < 2:
        return None
    straggler = next((group.straggler for group in groups if group.straggler), None)
    pace = f"{straggler} is the straggler: synchronous training runs at its pace."
    lines = [
        (len(one.hosts), wording.diagnosis_in_brief(result.pipelines[one.pipelines[0]]), wording.hosts(one))
        for one in groups[:most_groups]
    ]
    headline = f"{units.plural(count, 'host')}. {pace if straggler else 'None holds the others back.'}"
    return Hosts(headline, lines, count - sum(size for size, *_ in lines))


def cells(pipeline: Pipeline, row: Row) -> Cells:
    stage, own_ms = row.stage, row.own_ms_per_step
    sequential = stage.parallelism is None or (stage.calls_in_code == ("batch",) and not stage.asynchronous)
    return Cells(
        units.percent(row.wait_share) if wording.wait_matters(pipeline) and row.wait_share >= 0.005 else "",
        units.milliseconds(own_ms) if own_ms >= max(min(0.005 * pipeline.step_ms, 0.1), 0.0005) else "",
        "" if sequential else f"{stage.parallelism}{' (auto)' if stage.autotuned else ''}",
    )


def timelines(pipeline: Pipeline) -> list[Timeline]:
    """In a very short capture the typical step is also the worst."""
    return list({timeline.step: timeline for timeline in pipeline.timelines[:2]}.values())


def costliest_ops(pipeline: Pipeline) -> list[tuple[Op, str]]:
    """Each with the label of its stage."""
    rows = outline(pipeline)
    labels = distinct_labels(rows)
    found = [(op, labels[row.stage.id]) for row in rows for op in row.stage.ops if op.ms_per_step >= 0.001]
    return sorted(found, key=lambda pair: -pair[0].ms_per_step)[:MOST_OPS]


def joint_patch(result: Result) -> str | None:
    """If it is more than the first pipeline's."""
    plan = result.pipelines[0].plan
    return result.patch if plan and plan.patch and result.patch != plan.patch else None


def job_of(result: Result, pipeline: Pipeline) -> Job | None:
    return result.job if result.job and result.job.run == pipeline.run else None
