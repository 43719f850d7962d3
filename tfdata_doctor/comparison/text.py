"""A comparison for the terminal."""

from collections.abc import Iterator
from typing import TextIO

from rich.text import Text

from tfdata_doctor.comparison.changes import Changes
from tfdata_doctor.comparison.view import Table, views
from tfdata_doctor.report.text_layout import paragraph, styled_for

_STYLES = {"faster": "bold green", "slower": "bold red", "better": "green", "worse": "red"}
WIDEST_LABEL = 34


def render(changes: Changes, stream: TextIO | None = None) -> str:
    return styled_for(stream, lambda width: _lines(changes, width))


def _lines(changes: Changes, width: int) -> Iterator[Text]:
    for number, view in enumerate(views(changes)):
        yield from [Text()] * 2 if number else []
        if view.name:
            yield from paragraph(f"Pipeline: {view.name}", width, style="underline")
        yield from paragraph(view.headline, width, style=_STYLES.get(view.verdict, "bold"))
        yield from paragraph(view.lead, width)
        for note in view.notes:
            yield from paragraph(note, width, style="yellow")
        for table in (view.loop, *view.tables):
            yield Text()
            yield from _table(table, width)


def _table(table: Table, width: int) -> Iterator[Text]:
    columns = zip(table.header, *(line.cells for line in table.lines), strict=True)
    widths = [max(*map(len, column), 7) + 2 for column in columns]
    room = max(min(width - sum(widths) - 2, WIDEST_LABEL), 12)

    def row(label: Text, cells: list[str], style: str = "") -> Text:
        label.truncate(room, overflow="ellipsis", pad=True)
        *first, last = (cell.rjust(size) for cell, size in zip(cells, widths, strict=True))
        return Text.assemble("  ", label, *first, (last, style))

    heading = row(Text(table.title.lower()), table.header)
    heading.stylize("dim")
    yield heading
    for line in table.lines:
        both = Text.assemble(line.label, (f" · {line.detail}" if line.detail else "", "dim"))
        fits = both.cell_len <= room
        yield row(both if fits else Text(line.label), line.cells, _STYLES.get(line.tone, ""))
        yield from () if fits else paragraph(line.detail, width, "    ", "dim")
    yield from paragraph(table.caption, width, "  ", "dim")
