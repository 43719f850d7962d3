"""The HTML report: one file, of bounded size, that needs no network."""

from markupsafe import Markup

from tfdata_doctor.report import pages, view
from tfdata_doctor.report.diagram import diagram
from tfdata_doctor.report.figures.cpu import cpu_svg
from tfdata_doctor.report.figures.steps import steps_svg
from tfdata_doctor.report.figures.timeline import MOST_LANES, timeline_svg
from tfdata_doctor.report.outline import distinct_labels, outline
from tfdata_doctor.result import Pipeline, Result

# Further pipelines are shown in full while they fit both limits, and then as one line each.
MOST_IN_FULL = 8
BYTES_IN_FULL = 1_200_000
MOST_LINES = 200


def render(result: Result) -> str:
    first = view.entries(result)[0].pipeline
    return pages.document(f"{first.summary} · {first.run}", _content(result))


def for_notebook(result: Result) -> str:
    return pages.fragment(_content(result))


def _content(result: Result) -> Markup:
    first, *others = view.entries(result)
    sections = [_sections(first.pipeline)]
    for entry in others[: MOST_IN_FULL - 1]:
        section = _sections(entry.pipeline)
        if sum(len(html.encode()) for html in [*sections, section]) > BYTES_IN_FULL:
            break
        sections.append(section)
    return pages.fill(
        "report.html",
        result=result,
        first=first,
        hosts=view.hosts(result, first.pipeline.run),
        others=others[:MOST_LINES],
        unlisted=len(others[MOST_LINES:]),
        sections=sections,
    )


def _sections(pipeline: Pipeline) -> Markup:
    return pages.fill(
        "pipeline.html",
        pipeline=pipeline,
        labels=distinct_labels(outline(pipeline)),
        fixes=view.fixes(pipeline),
        diagram=diagram(pipeline),
        timelines=[(shown, Markup(timeline_svg(pipeline, shown))) for shown in view.timelines(pipeline)],
        most_lanes=MOST_LANES,
        steps=Markup(steps_svg(pipeline.series)) if pipeline.series.step_ms else None,
        ops=view.costliest_ops(pipeline),
        cpu=Markup(cpu_svg(pipeline)) if pipeline.cpu else None,
    )
