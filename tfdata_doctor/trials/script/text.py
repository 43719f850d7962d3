"""The result of `fix` for a terminal. The diff goes to standard output, and is no part of it."""

from collections.abc import Iterator
from typing import TextIO

from rich.text import Text

from tfdata_doctor.report.text_layout import paragraph, styled_for
from tfdata_doctor.trials.script.result import FixResult


def render(result: FixResult, stream: TextIO | None = None) -> str:
    def lines(width: int) -> Iterator[Text]:
        yield Text()
        yield from paragraph(result.headline, width, style="bold")
        for number, change in enumerate(result.changes, 1):
            yield Text()
            yield from paragraph(change.title, width, "   ", "bold", first=f"{number}. ")
            yield from paragraph(change.details, width, "   ")
        yield Text()
        for note in result.notes:
            yield from paragraph(note, width, "  ", first="- ")

    return styled_for(stream, lines)
