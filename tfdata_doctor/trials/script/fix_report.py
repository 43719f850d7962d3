"""The result of `fix` for a terminal, and for a pull request."""

from collections.abc import Iterator
from typing import TextIO

from rich.text import Text

from tfdata_doctor.report import fault_view
from tfdata_doctor.report.markdown_text import fenced, prose
from tfdata_doctor.report.text_layout import paragraph, paragraphs, styled_for
from tfdata_doctor.trials.script.fix_result import FixResult


def as_text(result: FixResult, stream: TextIO) -> str:
    """The diff goes to standard output, and is no part of it."""

    def lines(width: int) -> Iterator[Text]:
        yield Text()
        yield from fault_view.as_text(result.data_faults or (), width)
        yield from paragraphs(result.on_faults, width, "yellow")
        yield from [Text()] if result.data_faults or result.mended else ()
        yield from paragraph(result.headline, width, style="bold")
        for number, change in enumerate(result.changes, 1):
            yield Text()
            yield from paragraph(change.title, width, "   ", "bold", first=f"{number}. ")
            yield from paragraph(change.details, width, "   ")
        yield Text()
        for note in result.notes:
            yield from paragraph(note, width, "  ", first="- ")

    return styled_for(stream, lines)


def as_markdown(result: FixResult) -> str:
    changes = [
        f"{n}. **{prose(one.title)}**. {prose(one.details)}" for n, one in enumerate(result.changes, 1)
    ]
    blocks = [
        *fault_view.as_markdown(result.data_faults or ()),
        *map(prose, result.on_faults),
        f"**{prose(result.headline)}**",
        "\n".join(changes),
        result.diff and fenced(result.diff.removesuffix("\n"), "diff"),
        "\n".join(f"- {prose(note)}" for note in result.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
