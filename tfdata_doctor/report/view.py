"""What every format shows of a result, and in which words, however many runs, hosts and stages that holds."""

from typing import NamedTuple

from tfdata_doctor import units
from tfdata_doctor.report import wording
from tfdata_doctor.report.outline import Row
from tfdata_doctor.result import Job, Pipeline, Result


class Hosts(NamedTuple):
    headline: str
    groups: list[tuple[int, str, str]]  # how many hosts, their diagnosis, and their names
    unlisted: int


class Cells(NamedTuple):
    """A stage's numbers. One that is too small to matter is empty."""

    waited: str
    work: str
    parallel: str


def hosts(result: Result, run: str, most_groups: int | None) -> Hosts | None:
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


def job_of(result: Result, pipeline: Pipeline) -> Job | None:
    return result.job if result.job and result.job.run == pipeline.run else None
