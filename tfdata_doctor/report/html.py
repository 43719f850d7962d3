"""The HTML report: one file, of bounded size, that needs no network."""

from markupsafe import Markup

from tfdata_doctor.report import job_view, pages, view
from tfdata_doctor.report.advice import advice_for
from tfdata_doctor.report.diagram import diagram
from tfdata_doctor.report.figures.cpu import cpu_svg
from tfdata_doctor.report.figures.job import job_svg
from tfdata_doctor.report.figures.steps import steps_svg
from tfdata_doctor.report.figures.timeline import MOST_LANES, timeline_svg
from tfdata_doctor.report.outline import distinct_labels, outline
from tfdata_doctor.result import Job, Pipeline, Result

# Further pipelines are shown in full while they fit both limits, and then as one line each.
MOST_IN_FULL = 8
BYTES_IN_FULL = 1_200_000
MOST_LINES = 200


def render(result: Result) -> str:
    first = view.entries(result)[0].pipeline
    return pages.document(f"{(view.job_of(result, first) or first).summary} · {first.run}", _content(result))


def for_notebook(result: Result) -> str:
    return pages.fragment(_content(result))


def _content(result: Result) -> Markup:
    first, *others = view.entries(result)
    job = view.job_of(result, first.pipeline)
    sections = [_sections(first.pipeline, job)]
    for entry in others[: MOST_IN_FULL - 1]:
        section = _sections(entry.pipeline, view.job_of(result, entry.pipeline))
        if sum(len(html.encode()) for html in [*sections, section]) > BYTES_IN_FULL:
            break
        sections.append(section)
    return pages.fill(
        "report.html",
        result=result,
        first=first,
        job=job,
        job_section=job and _job_section(job),
        hosts=view.hosts(result, first.pipeline.run),
        others=others[:MOST_LINES],
        unlisted=len(others[MOST_LINES:]),
        sections=sections,
    )


def _job_section(job: Job) -> Markup:
    figure = Markup(job_svg(job)) if job.periods else None
    return pages.fill("job.html", job=job, shown=job_view.view_of(job), figure=figure)


def _sections(pipeline: Pipeline, job: Job | None) -> Markup:
    return pages.fill(
        "pipeline.html",
        pipeline=pipeline,
        labels=distinct_labels(outline(pipeline)),
        advice=advice_for(pipeline, job),
        in_job=bool(job and pipeline.role),
        diagram=diagram(pipeline),
        timelines=[(shown, Markup(timeline_svg(pipeline, shown))) for shown in view.timelines(pipeline)],
        most_lanes=MOST_LANES,
        steps=Markup(steps_svg(pipeline.series)) if pipeline.series.step_ms and pipeline.profiled else None,
        ops=view.costliest_ops(pipeline),
        cpu=Markup(cpu_svg(pipeline)) if pipeline.cpu else None,
    )
