"""A comparison as a page, or as a notebook's cell."""

from markupsafe import Markup

from tfdata_doctor.comparison.changes import Changes
from tfdata_doctor.comparison.view import views
from tfdata_doctor.report import pages
from tfdata_doctor.report.figures.steps import scale_ms, steps_svg
from tfdata_doctor.result import Series


def render(changes: Changes) -> str:
    return pages.document(views(changes)[0].headline, _content(changes))


def for_notebook(changes: Changes) -> str:
    return pages.fragment(_content(changes))


def _content(changes: Changes) -> Markup:
    shown = [(view, _figures(view.series)) for view in views(changes)]
    return pages.fill("comparison.html", changes=changes, views=shown)


def _figures(series: dict[str, Series]) -> dict[str, Markup]:
    top_ms = max(map(scale_ms, series.values()), default=0)
    return {title: Markup(steps_svg(steps, top_ms)) for title, steps in series.items()}
