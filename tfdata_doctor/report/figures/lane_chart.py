"""A few steps in detail: a lane for each stage, and below them what training did meanwhile."""

from collections.abc import Iterable
from typing import NamedTuple

from markupsafe import Markup

from tfdata_doctor import units
from tfdata_doctor.report.figures.plot import Pair, Plot, ticks, time_label
from tfdata_doctor.report.outline import costliest, distinct_labels, in_code_order, outline
from tfdata_doctor.result import Pipeline, Timeline
from tfdata_doctor.terminal import shortened

MOST_LANES = 30
LANE_PX, TOP_PX, GAP_PX = 28, 12, 8
LABEL_CHARACTERS = 24
FINEST = 1 / 800  # of the width: anything shorter is drawn this long, so that it can be seen


class _Track(NamedTuple):
    label: str
    kind: str
    spans: Iterable[Pair]


def timeline_svg(
    pipeline: Pipeline, timeline: Timeline, *, duration_ms: float | None = None, mark_step: bool = True
) -> Markup:
    """Give two timelines the same `duration_ms` to draw them to one scale."""
    end = duration_ms or timeline.duration_ms or 1.0
    stages = _stage_lanes(pipeline, timeline)
    on_device = (
        _Track("copy to accelerator", "copying", timeline.copies),
        _Track("accelerator busy", "device", timeline.device),
    )
    lanes = [
        *stages,
        _Track("waiting for data", "waiting", timeline.waiting),
        _Track(pipeline.role or "training", "training", timeline.training),
        *(lane for lane in on_device if lane.spans),
    ]
    height = TOP_PX + len(lanes) * LANE_PX + GAP_PX
    rows = [TOP_PX + (n + 0.6) * LANE_PX + GAP_PX * (n >= len(stages)) for n in range(len(lanes))]
    plot = Plot(height, x=(0, end), y=(height, 0))
    plot.boxes("stall", [(left, right, height, TOP_PX) for left, right in _visible(timeline.waiting, end)])
    plot.lines("grid", [[(0, y), (end, y)] for y in rows])
    for lane, y in zip(lanes, rows, strict=True):
        plot.lines(
            f"span {lane.kind}", [[(left, y), (right, y)] for left, right in _visible(lane.spans, end)]
        )
        plot.label(f"lane {lane.kind}", 0, y, shortened(lane.label, LABEL_CHARACTERS))
    plot.x_axis({ms: time_label(ms, end) for ms in ticks(end, 6)})
    if mark_step:
        left, length = timeline.step_span
        right = min(left + length, end)
        plot.lines("bracket", [[(left, TOP_PX - 3), (left, 1), (right, 1), (right, TOP_PX - 3)]])
        plot.label(
            "over", min(max((left + right) / 2, 0.08 * end), 0.92 * end), 0, f"step {timeline.step + 1:,}"
        )
    waited = units.milliseconds(sum(length for _, length in timeline.waiting))
    return plot.svg(
        "timeline",
        f"Timeline of {units.milliseconds(timeline.duration_ms)}, of which training waits {waited}",
    )


def _stage_lanes(pipeline: Pipeline, timeline: Timeline) -> list[_Track]:
    spans = {lane.stage: lane.spans for lane in timeline.lanes}
    rows = outline(pipeline)
    labels = distinct_labels(rows)
    recorded = [row for row in in_code_order(rows) if row.stage.id in spans]
    shown = costliest(recorded, MOST_LANES, pipeline.bottleneck)
    return [
        _Track(
            labels[row.stage.id],
            "guilty" if row.stage == pipeline.bottleneck else "work",
            [span for stage in (row.stage, *row.folded_in) for span in spans.get(stage.id, ())],
        )
        for row in recorded
        if row in shown
    ]


def _visible(spans: Iterable[Pair], end: float) -> list[Pair]:
    """As (left, right). Those that would touch are joined, which also bounds the figure's size."""
    joined: list[Pair] = []
    for start, length in sorted(spans):
        left, right = max(start, 0), min(start + max(length, FINEST * end), end)
        if joined and left <= joined[-1][1] + FINEST * end:
            joined[-1] = joined[-1][0], max(joined[-1][1], right)
        elif left < right:
            joined.append((left, right))
    return joined
