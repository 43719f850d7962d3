"""The result of `fix` for a terminal, and for a pull request."""

from typing import TextIO

from tfdata_doctor.report import markdown_text, text_layout
from tfdata_doctor.report.blocks import INDENT, Prose, Sections
from tfdata_doctor.report.story import fault_sections
from tfdata_doctor.trials.script.fix_result import FixResult


def as_text(result: FixResult, stream: TextIO) -> str:
    """The diff goes to standard output, and is no part of it."""
    return "\n" + text_layout.typeset([_sections(result)], stream)


def as_markdown(result: FixResult) -> str:
    diff = result.diff and markdown_text.fenced(result.diff.removesuffix("\n"), "diff") + "\n"
    return f"{markdown_text.typeset(_sections(result))}\n{diff}"


def _sections(result: FixResult) -> Sections:
    yield from fault_sections(result.data_faults or ())
    yield [Prose(note, "note") for note in result.on_faults]
    yield [Prose(result.headline, "title")]
    for mark, title, details in result.entries:
        yield [Prose(title, "title", f"{mark:3}"), Prose(details, marker=INDENT)]
    yield [Prose(note, marker="- ") for note in result.remarks]
