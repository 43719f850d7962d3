"""The table of stages in the terminal report."""

from collections.abc import Iterator

from rich.text import Text

from tfdata_doctor import units
from tfdata_doctor.report import view, wording
from tfdata_doctor.report.outline import Row, outline
from tfdata_doctor.result import Pipeline
from tfdata_doctor.terminal import one_line

BAR_CELLS = 8
WIDEST_STAIRS = 36
MARKER = "bottleneck"
NUMBERS_WIDTH = BAR_CELLS + 26


def stage_table(pipeline: Pipeline, width: int, verbose: bool) -> Iterator[Text]:
    rows = outline(pipeline, verbose)
    room = max(width - NUMBERS_WIDTH - 4, 16)
    for stairs in (True, False):  # A deep pipeline is indented only where it branches.
        leads = _leads(rows, stairs)
        longest = max(Text(leads[row][0] + one_line(row.stage.label)).cell_len for row in rows)
        if longest <= min(room, WIDEST_STAIRS):
            break
    heading = "stage" if stairs else "stage, last first"
    name_width = min(max(longest, len(heading)), room)
    yield Text(
        f"  {heading:<{name_width}}  {'of the wait':>{BAR_CELLS + 5}}  {'per step':>8}  parallel", "dim"
    )
    for row in rows:
        guilty = row.stage == pipeline.bottleneck
        name = Text.assemble((leads[row][0], "dim"), (one_line(row.stage.label), "bold" if guilty else ""))
        name.truncate(name_width, overflow="ellipsis", pad=True)
        waited, work, parallel = view.cells(pipeline, row)
        bar = f"{_bar(row.wait_share) if waited else '':<{BAR_CELLS}}", "red" if guilty else "yellow"
        line = Text.assemble("  ", name, "  ", bar, f" {waited:>4}  {work:>8}  {parallel}")
        line.rstrip()
        details = [
            Text(one_line(detail), "" if guilty else "dim") for detail in _details(row, guilty, verbose)
        ]
        if guilty and line.cell_len + len(MARKER) + 4 <= width:
            line += Text(f"  ← {MARKER}", "bold red")
        elif guilty:
            details.insert(0, Text(f"↑ {MARKER}", "bold red"))
        yield line
        yield from (Text.assemble("  ", (leads[row][1], "dim"), detail) for detail in details)


def _leads(rows: list[Row], stairs: bool) -> dict[Row, tuple[str, str]]:
    """What goes before each row's name, and before the lines of detail under it."""
    indents: dict[Row, str] = {}
    leads = {}
    for row in rows:
        parent = row.parent
        if parent is None:
            lead = indents[row] = ""
        elif stairs or len(parent.inputs) > 1:
            last = row is parent.inputs[-1]
            lead, indents[row] = (
                indents[parent] + ("└─ " if last else "├─ "),
                indents[parent] + ("   " if last else "│  "),
            )
        else:
            lead = indents[row] = indents[parent]
        leads[row] = lead, indents[row] + ("│  " if row.inputs else "   ")
    return leads


def _bar(share: float) -> str:
    whole, eighths = divmod(max(round(share * BAR_CELLS * 8), 1), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def _details(row: Row, guilty: bool, verbose: bool) -> Iterator[str]:
    stage, parts = row.stage, []
    if verbose or guilty or row.wait_share >= 0.1:
        parts += [f"{stage.source} {stage.function or ''}".strip()] if stage.source else []
        parts += wording.ops(stage, 2 if stage.source else 3)
    if parts:
        yield " · ".join(parts)
    if verbose:
        yield f"{stage.kind} · {units.plural(stage.calls_per_step, 'call')} per step" + (
            f" · {stage.name}" if stage.name else ""
        )
