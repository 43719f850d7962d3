"""The wait of each step, over the whole capture."""

from markupsafe import Markup

from tfdata_doctor import units
from tfdata_doctor.report.figures.plot import Plot, ticks, time_label
from tfdata_doctor.result import Series

HEIGHT_PX = 150
OFF_SCALE = 5  # times the usual long step: one slow start must not flatten all the rest


def _scale_ms(series: Series) -> float:
    """The time at the top of the figure."""
    longest = max(series.step_ms)
    usual = sorted(series.step_ms)[(len(series.step_ms) - 1) * 9 // 10]
    return (2 * usual if longest > OFF_SCALE * usual else 1.08 * longest) or 1.0


def steps_to_one_scale(series: dict[str, Series]) -> dict[str, Markup]:
    top_ms = max(map(_scale_ms, series.values()), default=0)
    return {title: steps_svg(steps, top_ms) for title, steps in series.items()}


def steps_svg(series: Series, top_ms: float | None = None) -> Markup:
    size, top = series.steps_per_point, top_ms or _scale_ms(series)
    count = len(series.step_ms) * size
    plot = Plot(HEIGHT_PX, x=(0.5, max(count, 8) + 0.5), y=(0, top))
    plot.y_axis({ms: time_label(ms, top) for ms in ticks(top, 4)})
    gap = 0.12 * size if len(series.step_ms) <= 100 else 0
    for kind, values in (("rest", series.step_ms), ("wait", series.wait_ms)):
        bars = ((n * size + 0.5, min(ms, top)) for n, ms in enumerate(values))
        plot.boxes(kind, [(left + gap, left + size - gap, 0, height) for left, height in bars])
    numbered = [step for step in ticks(count, 6, integer=True) if step > max(1, count / 12)]
    plot.x_axis({step: f"{step:,.0f}" for step in [1, *numbered]})
    if (longest := max(series.step_ms)) > top:
        where = series.step_ms.index(longest) * size + 0.5
        side = "first" if where < count / 2 else "last"
        plot.label(f"over {side}", where + size * (side == "last"), top, f"↑ {units.milliseconds(longest)}")
    least, most = units.milliseconds(min(series.wait_ms)), units.milliseconds(max(series.wait_ms))
    return plot.svg("chart", f"The wait of each step: from {least} to {most}")
