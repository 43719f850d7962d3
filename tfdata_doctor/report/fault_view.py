"""Faults in the data, which open every report."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from tfdata_doctor import units
from tfdata_doctor.report import markdown_text
from tfdata_doctor.report.markdown_text import name, prose
from tfdata_doctor.report.text_layout import diff_block, paragraph
from tfdata_doctor.result import DataFault


def headline(faults: Sequence[DataFault]) -> str:
    return f"Wrong data: {units.plural(len(faults), 'fault')} to mend before any change for speed."


def as_text(faults: Sequence[DataFault], width: int) -> Iterator[Text]:
    yield from paragraph(headline(faults), width, style="bold red") if faults else ()
    for fault in faults:
        yield Text()
        yield from paragraph(f"{fault.rule} · {fault.source}", width, style="bold")
        yield from paragraph(f"{fault.effect} {fault.advice}", width, "   ")
        yield from diff_block(fault.patch, "     ") if fault.patch else ()


def as_markdown(faults: Sequence[DataFault]) -> Iterator[str]:
    yield from [f"## {headline(faults)}"] if faults else ()
    for fault in faults:
        yield f"**{prose(fault.rule)}** · {name(fault.source)}"
        yield prose(f"{fault.effect} {fault.advice}")
        yield from [markdown_text.diff_block(fault.patch)] if fault.patch else ()
