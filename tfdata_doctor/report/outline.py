"""The stages that a report shows: TensorFlow's plumbing is folded into its neighbours."""

from collections import Counter
from dataclasses import dataclass, field

from tfdata_doctor.result import Pipeline, Stage


@dataclass(eq=False)
class Row:
    stage: Stage
    wait_share: float  # with that of the stages folded into it, so that the rows add up to 1
    own_ms_per_step: float
    parent: "Row | None" = field(default=None, repr=False)
    inputs: list["Row"] = field(default_factory=list, repr=False)
    folded_in: list[Stage] = field(default_factory=list, repr=False)


def outline(pipeline: Pipeline, show_folded: bool = False) -> list[Row]:
    """Depth first. A folded stage's time goes to the next stage shown below it, or else above it."""
    show_folded |= all(stage.folded for stage in pipeline.stages)
    rows: dict[int, Row] = {}
    for stage in pipeline.stages:
        if stage.same_as is not None and not show_folded:
            continue
        if stage.part_of is not None and not show_folded:
            rows[stage.id] = _library_row(stage, pipeline.stages[stage.part_of], rows)
        elif show_folded or not stage.folded:
            rows[stage.id] = Row(stage, stage.wait_share, stage.own_ms_per_step)
    shown_above: dict[int, Row | None] = {}
    first_input: dict[int | None, int] = {}
    for stage in pipeline.stages:
        first_input.setdefault(stage.parent, stage.id)
        above = None if stage.parent is None else rows.get(stage.parent) or shown_above[stage.parent]
        shown_above[stage.id] = above
        if above and rows.get(stage.id, above) is not above:
            rows[stage.id].parent = above
            above.inputs.append(rows[stage.id])
    host: dict[int | None, Row | None] = dict(rows.items())
    for stage in sorted(pipeline.stages, key=lambda stage: (stage.same_as is not None, -stage.id)):
        if stage.id not in rows:
            host[stage.id] = host.get(
                first_input.get(stage.id, -1) if stage.same_as is None else stage.same_as
            )
            target = host[stage.id] or shown_above[stage.id] or next(iter(rows.values()))
            target.wait_share += stage.wait_share
            target.own_ms_per_step += stage.own_ms_per_step
            target.folded_in.append(stage)
    return list(dict.fromkeys(rows.values()))


def _library_row(stage: Stage, shown: Stage, rows: dict[int, Row]) -> Row:
    """The stages of one library call hang together, and share a row."""
    row = rows.get(stage.parent) if stage.parent is not None else None
    row = row if row and row.stage is shown else Row(shown, 0.0, 0.0)
    row.wait_share += stage.wait_share
    row.own_ms_per_step += stage.own_ms_per_step
    row.folded_in += [] if stage is shown else [stage]
    return row


def in_code_order(rows: list[Row]) -> list[Row]:
    """From the sources to the consumer, and branch after branch, as the pipeline was written."""
    backwards, pending = [], [row for row in rows if row.parent is None]
    while pending:
        backwards.append(row := pending.pop())
        # An interleave's list of files goes before their readers, whose names have an index.
        pending += sorted(row.inputs, key=lambda child: _is_indexed(child.stage, row.stage))
    return backwards[::-1]


def _is_indexed(stage: Stage, parent: Stage) -> bool:
    return stage.long_name.startswith(f"{parent.long_name}[")


def distinct_labels(rows: list[Row]) -> dict[int, str]:
    """By stage id. Stages with the same label are numbered in the order written: `map #2`."""
    alike, seen, labels = Counter(row.stage.label for row in rows), Counter[str](), {}
    for row in in_code_order(rows):
        label = row.stage.label
        seen[label] += 1
        labels[row.stage.id] = f"{label} #{seen[label]}" if alike[label] > 1 else label
        labels |= {stage.id: labels[row.stage.id] for stage in row.folded_in}
    return labels


def costliest(rows: list[Row], most: int, bottleneck: Stage | None) -> set[Row]:
    def cost(row: Row) -> tuple[bool, float, float]:
        return row.stage == bottleneck, round(row.wait_share, 2), row.own_ms_per_step

    return set(sorted(rows, key=cost, reverse=True)[:most])
