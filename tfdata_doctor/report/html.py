"""The HTML report: one file, of bounded size, that needs no network."""

from markupsafe import Markup

from tfdata_doctor.report import job_view, pages, view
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


def render(result: Result, *, in_cell: bool = False) -> str:
    pipeline, job, _, _, others = overview = view.overview(result)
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
        overview=overview,
        job_section=job and pages.fill("job.html", job=job, shown=job_view.view_of(job), figure=figure),
        others=others[:MOST_LINES],
        unlisted=len(others[MOST_LINES:]),
        sections=sections,
    )
    return (
        pages.fragment(content)
        if in_cell
        else pages.document(f"{overview.summary} · {pipeline.run}", content)
    )


def _sections(pipeline: Pipeline, job: Job | None) -> Markup:
    return pages.fill(
        "pipeline.html",
        pipeline=pipeline,
        labels=distinct_labels(outline(pipeline)),
        advice=advice_for(pipeline, job),
        in_job=bool(job and pipeline.role),
        diagram=diagram(pipeline),
        timelines=[(shown, timeline_svg(pipeline, shown)) for shown in view.timelines(pipeline)],
        most_lanes=MOST_LANES,
        steps=steps_svg(pipeline.series) if pipeline.series.step_ms and pipeline.profiled else None,
        ops=view.costliest_ops(pipeline),
        cpu=cpu_svg(pipeline) if pipeline.cpu else None,
    )
