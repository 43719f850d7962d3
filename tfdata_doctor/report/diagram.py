"""Lay the pipeline out as boxes, one to a line, with the data flowing down.

The inputs of a stage that has several are indented, and join a trunk that leads down to it.
"""

from collections import defaultdict
from typing import NamedTuple

from tfdata_doctor.report.outline import Row, costliest, distinct_labels, in_code_order, outline
from tfdata_doctor.result import Pipeline

MOST_BOXES = 60
DEEPEST = 5


class Box(NamedTuple):
    row: Row
    label: str
    depth: int
    trunks: tuple[int, ...]  # the depths of the trunks that pass on its left
    ends_branch: bool
    joins_trunk: bool  # more branches follow, so the arrow comes later
    skips: bool  # stages between it and the next box are left out


class Diagram(NamedTuple):
    boxes: list[Box]
    left_out: int
    left_out_share: float


def diagram(pipeline: Pipeline) -> Diagram:
    rows = in_code_order(outline(pipeline))
    labels, kept = distinct_labels(rows), costliest(rows, MOST_BOXES, pipeline.bottleneck)
    reader: dict[Row, Row | None] = {}
    inputs: dict[Row | None, list[Row]] = defaultdict(list)
    for row in reversed(rows):
        reader[row] = row.parent if row.parent is None or row.parent in kept else reader[row.parent]
        if row in kept:
            inputs[reader[row]].insert(0, row)
    depth: dict[Row | None, int] = {None: 0}
    trunks: dict[Row | None, tuple[int, ...]] = {None: ()}
    for row in filter(kept.__contains__, reversed(rows)):
        below, siblings = reader[row], inputs[reader[row]]
        depth[row] = min(depth[below] + (len(siblings) > 1), DEEPEST)
        trunks[row] = trunks[below] if row is siblings[0] else (*trunks[below], depth[row] - 1)
    boxes = [
        Box(
            row,
            labels[row.stage.id],
            depth[row],
            tuple(sorted(set(trunks[row]))),
            ends_branch=len(inputs[reader[row]]) > 1,
            joins_trunk=row is not inputs[reader[row]][-1],
            skips=reader[row] is not row.parent,
        )
        for row in rows
        if row in kept
    ]
    return Diagram(boxes, len(rows) - len(kept), sum(row.wait_share for row in rows if row not in kept))
