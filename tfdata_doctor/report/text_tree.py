"""The stages as a tree in a table, from the consumer down to the sources."""

from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.report import view, wording
from tfdata_doctor.report.blocks import Table, TableLine
from tfdata_doctor.report.outline import Row, costliest, outline
from tfdata_doctor.result import Pipeline, Stage

BAR_CELLS = 8
MOST_STAIRS = 7


def stage_table(pipeline: Pipeline, most_rows: int | None) -> Table:
    """With no limit, it shows TensorFlow's own stages and names too."""
    rows = every = outline(pipeline, verbose := most_rows is None)
    if most_rows and len(every) > most_rows:
        rows = _pruned(every, most_rows, pipeline.bottleneck)
    lines = []
    # A deep pipeline is indented only where it branches.
    for row, leads in _leads(rows, stairs=len(rows) <= MOST_STAIRS):
        guilty = row.stage == pipeline.bottleneck
        waited, work, parallel = view.cells(pipeline, row)
        cells = [f"{_bar(row.wait_share) if waited else '':<{BAR_CELLS}} {waited:>4}", work, parallel]
        remarks = list(_remarks(row, guilty, verbose))
        lines.append(TableLine(row.stage.label, cells, remarks, "worse" if guilty else "", leads))
    title: str = pipeline.role or "stage"
    if len(rows) < len(every):
        title += f" ({len(rows)} of {len(every):,})"
    return Table(title, ["of the wait", "per step", "parallel"], lines)


def _pruned(rows: list[Row], most: int, bottleneck: Stage | None) -> list[Row]:
    """The costliest rows and the last fork, each as an input of the nearest such row above it."""
    kept = {next((row for row in rows if len(row.inputs) > 1), rows[0])}
    kept |= costliest(rows, most - 1, bottleneck)
    for row in rows:
        row.inputs = []
        if row.parent and row.parent not in kept:
            row.parent = row.parent.parent
        if row.parent and row in kept:
            row.parent.inputs.append(row)
    return [row for row in rows if row in kept]


def _leads(rows: list[Row], stairs: bool) -> Iterator[tuple[Row, tuple[str, str]]]:
    indents: dict[Row | None, str] = {None: ""}
    for row in rows:
        lead = indents[row] = indents[row.parent]
        if row.parent and (stairs or len(row.parent.inputs) > 1):
            last = row is row.parent.inputs[-1]
            lead += "└─ " if last else "├─ "
            indents[row] += "   " if last else "│  "
        yield row, (lead, indents[row] + ("│  " if row.inputs else "   "))


def _bar(share: float) -> str:
    whole, eighths = divmod(max(round(share * BAR_CELLS * 8), 1), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def _remarks(row: Row, guilty: bool, verbose: bool) -> Iterator[str]:
    stage = row.stage
    if guilty:
        yield "← bottleneck"
    where = [f"{stage.source} {stage.function or ''}".strip()] if stage.source else []
    if (verbose or guilty or row.wait_share >= 0.1) and (parts := where + wording.ops(stage, 2)):
        yield " · ".join(parts)
    if verbose:
        calls = f"{units.plural(stage.calls_per_step, 'call')} per step"
        yield " · ".join(filter(None, [stage.kind, calls, stage.name]))
