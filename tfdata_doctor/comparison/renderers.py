"""A comparison's sheets in each format. Each format's libraries load only when it is used."""

from collections.abc import Iterator
from typing import TextIO

from rich.text import Text

from tfdata_doctor.comparison.changes import Changes
from tfdata_doctor.comparison.sheets import Sheet, Table, sheets
from tfdata_doctor.report.markdown_text import joined, name, prose, quoted, table
from tfdata_doctor.report.text_layout import paragraph, paragraphs, spaced, styled_for

_STYLES = {"faster": "bold green", "slower": "bold red", "better": "green", "worse": "red"}
WIDEST_LABEL = 34


def text(changes: Changes, stream: TextIO | None = None) -> str:
    return styled_for(stream, lambda width: spaced(*(_lines(one, width) for one in sheets(changes)), gap=2))


def _lines(sheet: Sheet, width: int) -> Iterator[Text]:
    opening = [
        *paragraph(f"Pipeline: {sheet.name}" if sheet.name else "", width, style="underline"),
        *paragraph(sheet.headline, width, style=_STYLES.get(sheet.verdict, "bold")),
        *paragraph(sheet.lead, width),
        *paragraphs(sheet.notes, width, "yellow"),
    ]
    return spaced(opening, *(_columns(part, width) for part in (sheet.loop, *sheet.tables)))


def _columns(part: Table, width: int) -> Iterator[Text]:
    columns = zip(part.header, *(line.cells for line in part.lines), strict=True)
    widths = [max(*map(len, column), 7) + 2 for column in columns]
    room = max(min(width - sum(widths) - 2, WIDEST_LABEL), 12)

    def row(label: Text, cells: list[str], style: str = "", whole_style: str = "") -> Text:
        label.truncate(room, overflow="ellipsis", pad=True)
        *first, last = (cell.rjust(size) for cell, size in zip(cells, widths, strict=True))
        return Text.assemble("  ", label, *first, (last, style), style=whole_style)

    yield row(Text(part.title.lower()), part.header, whole_style="dim")
    for line in part.lines:
        both = Text.assemble(line.label, (f" · {line.detail}" if line.detail else "", "dim"))
        fits = both.cell_len <= room
        yield row(both if fits else Text(line.label), line.cells, _STYLES.get(line.tone, ""))
        yield from () if fits else paragraph(line.detail, width, "    ", "dim")
    yield from paragraph(part.caption, width, "  ", "dim")


def markdown(changes: Changes) -> str:
    blocks = []
    for sheet in sheets(changes):
        subject = [f"{name(changes.before)} → {name(changes.after)}", name(sheet.name)]
        blocks += [f"## {sheet.headline}", " · ".join(filter(None, subject)), prose(sheet.lead)]
        blocks += quoted(sheet.notes)
        for part in (sheet.loop, *sheet.tables):
            rows = []
            for label, (*cells, last), detail, tone in part.lines:
                label = f"{label if part is sheet.loop else name(label)} {prose(detail)}".strip()
                rows.append([label, *cells, f"**{last}**" if tone and last else last])
            blocks += [table([prose(part.title), *part.header], rows), part.caption]
    return joined([*blocks, *quoted(changes.warnings, "Warning: ")])


def html(changes: Changes, *, in_cell: bool = False) -> str:
    from tfdata_doctor.report import pages
    from tfdata_doctor.report.figures.step_chart import steps_to_one_scale

    shown = [(sheet, steps_to_one_scale(sheet.series)) for sheet in sheets(changes)]
    content = pages.fill("comparison.html", changes=changes, views=shown)
    return pages.fragment(content) if in_cell else pages.document(shown[0][0].headline, content)
