"""The job over time: a stacked bar for each epoch, as wide as it was long, with the windows marked above."""

from collections import defaultdict

from markupsafe import Markup

from tfdata_doctor import units
from tfdata_doctor.report.figures.plot import Plot, ticks
from tfdata_doctor.report.job_view import parts
from tfdata_doctor.result import Job

HEIGHT_PX = 170
TOP = 1.14  # Above the bars is room for the windows.
FINEST = 1 / 250  # of the width
MOST_MARKS = 12
_FROM_THE_BOTTOM = ("wait", "start", "validate-wait", "pause", "validate", "train")


def job_svg(job: Job) -> Markup:
    left = min(period.start_s for period in job.periods)
    span = max(max(period.end_s for period in job.periods) - left, 1e-3)
    plot = Plot(HEIGHT_PX, x=(left, left + span), y=(0, TOP))
    plot.y_axis({share: f"{share:.0%}" for share in (0, 0.5, 1)})
    boxes = defaultdict(list)
    for period in job.periods:
        gap = min(span * FINEST, 0.1 * (period.end_s - period.start_s)) / 2
        shares = {part.kind: part.share for part in parts(period.times, period.times.seconds)}
        bottom = 0.0
        for kind in filter(shares.get, _FROM_THE_BOTTOM):
            box = period.start_s + gap, period.end_s - gap, bottom, bottom + shares[kind]
            boxes[kind if period.recurs else f"{kind} once"].append(box)
            bottom += shares[kind]
    for kind, drawn in boxes.items():
        plot.boxes(kind, drawn)
    _mark_windows(plot, job, left, span)
    plot.x_axis(_epochs(job, span) if job.epochs > 1 else _times(left, span))
    return plot.svg("chart job", f"Where the time went, over {units.duration(span)}. {job.summary}")


def _mark_windows(plot: Plot, job: Job, left: float, span: float) -> None:
    labelled, marks = -span, []
    for number, window in enumerate(job.windows[:MOST_MARKS], 1):
        start = min(max(window.start_s, left), left + span * (1 - FINEST))
        end = min(max(window.end_s, start + span * FINEST), left + span)
        marks.append((start, end, 1.04, 1.08))
        if (middle := (start + end) / 2) - labelled > 0.03 * span:
            plot.label("over", labelled := middle, 1.08, str(number))
    plot.boxes("window", marks)


def _epochs(job: Job, span: float) -> dict[float, str]:
    labels: dict[float, str] = {}
    for period in job.periods:
        middle = (period.start_s + period.end_s) / 2
        if period.epochs and middle - max(labels, default=-span) > span / 12:
            labels[middle] = f"{period.epoch:,}" if labels else f"epoch {period.epoch:,}"
    return labels


def _times(left: float, span: float) -> dict[float, str]:
    scale, unit = (3600, "h") if span > 4 * 3600 else (60, "min") if span > 240 else (1, "s")
    return {left + tick * scale: f"{tick:g} {unit}" if tick else "0" for tick in ticks(span / scale, 6)}
