"""The HTML report: one file, of bounded size, that needs no network."""

from collections.abc import Iterator
from itertools import compress

from markupsafe import Markup

from tfdata_doctor.report import job_view, pages, view, wording
from tfdata_doctor.report.advice import advice_for
from tfdata_doctor.report.diagram import diagram
from tfdata_doctor.report.figures.cpu_chart import cpu_svg
from tfdata_doctor.report.figures.epoch_chart import job_svg
from tfdata_doctor.report.figures.lane_chart import MOST_LANES, timeline_svg
from tfdata_doctor.report.figures.step_chart import steps_svg
from tfdata_doctor.report.outline import distinct_labels, outline
from tfdata_doctor.result import Job, Pipeline, Result

# Further pipelines are shown in full while they fit both limits, and then as one line each.
MOST_IN_FULL = 8
BYTES_IN_FULL = 1_200_000
MOST_LINES = 200
MOST_HOST_GROUPS, MOST_OPS = 12, 8


def render(result: Result, *, in_cell: bool = False) -> str:
    """It leads with the costliest pipeline, and lists the others after it."""
    (_, pipeline), *others = _titled(result)
    job, hosts = view.job_of(result, pipeline), view.hosts(result, pipeline.run, MOST_HOST_GROUPS)
    sections = [_sections(pipeline, job)]
    for _, other in others[: MOST_IN_FULL - 1]:
        section = _sections(other, view.job_of(result, other))
        if sum(len(html.encode()) for html in [*sections, section]) > BYTES_IN_FULL:
            break
        sections.append(section)
    figure = job and job.periods and job_svg(job)
    content = pages.fill(
        "report.html",
        result=result,
        pipeline=pipeline,
        job=job,
        hosts=hosts,
        job_section=job and pages.fill("job.html", job=job, shown=job_view.view_of(job), figure=figure),
        others=others[:MOST_LINES],
        unlisted=len(others[MOST_LINES:]),
        sections=sections,
    )
    title = f"{(job or pipeline).summary} · {pipeline.run}"
    return pages.fragment(content) if in_cell else pages.document(title, content)


def _titled(result: Result) -> Iterator[tuple[str, Pipeline]]:
    """Those that stand for a group of hosts, by as much of their run, hosts and name as tells them apart."""
    many_runs = len({group.run for group in result.host_groups}) > 1
    many_hosts = len({host for group in result.host_groups for host in group.hosts}) > 1
    for group in result.host_groups:
        named = len(group.pipelines) > 1 or not (many_runs or many_hosts)
        for pipeline in (result.pipelines[number] for number in group.pipelines):
            parts = compress([group.run, wording.hosts(group), pipeline.name], [many_runs, many_hosts, named])
            yield " · ".join(parts), pipeline


def _sections(pipeline: Pipeline, job: Job | None) -> Markup:
    labels = distinct_labels(rows := outline(pipeline))
    ops = [(op, labels[row.stage.id]) for row in rows for op in row.stage.ops if op.ms_per_step >= 0.001]
    # In a very short capture the typical step is also the worst.
    timelines = {timeline.step: timeline for timeline in pipeline.timelines[:2]}.values()
    return pages.fill(
        "pipeline.html",
        pipeline=pipeline,
        labels=labels,
        advice=advice_for(pipeline, job),
        in_job=bool(job and pipeline.role),
        diagram=diagram(pipeline),
        timelines=[(shown, timeline_svg(pipeline, shown)) for shown in timelines],
        most_lanes=MOST_LANES,
        steps=steps_svg(pipeline.series) if pipeline.series.step_ms and pipeline.profiled else None,
        ops=sorted(ops, key=lambda pair: -pair[0].ms_per_step)[:MOST_OPS],
        cpu=cpu_svg(pipeline) if pipeline.cpu else None,
    )
