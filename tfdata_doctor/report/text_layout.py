"""Set blocks for a terminal, a pipe or a file."""

import os
import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import TextIO

from tfdata_doctor.report import diffs
from tfdata_doctor.report.blocks import INDENT, Block, Listing, Prose, Sections, Table
from tfdata_doctor.terminal import one_line, printable, shortened

PIPE_WIDTH, LEAST_WIDTH, MOST_WIDTH = 80, 40, 100
SCREEN = 37  # lines; with the collector's notes, 40
UNBROKEN = "\xa0"  # a space at which no line ends
_WITH_UNIT = re.compile(r"(\d) (?=(?:[mµ]?s|min|h|[kMGT]?B)\b)")
_PLAIN = str.maketrans("└├│─█▏▎▍▌▋▊▉×–µ·←↑…", "`||-#...####x-u-<^~")
_TONES = {  # by ANSI style
    "1": ("title", "within_noise", "too_few_steps"),
    "1;31": ("input_bound", "slower", "fault"),
    "1;32": ("not_input_bound", "faster"),
    "1;33": ("inconclusive",),
    "2": ("quiet", "head"),
    "31": ("worse", "removed"),
    "32": ("better", "added"),
    "33": ("note",),
    "36": ("code",),
}
_STYLES = {tone: style for style, tones in _TONES.items() for tone in tones}

Lines = Iterator[tuple[str, str]]  # each with its tone


def typeset(drafts: Iterable[Sections], stream: TextIO | None = None) -> str:
    """The first draft that fits on a screen, or else the last.

    It is in colour for a terminal, and in ASCII for a stream that cannot carry more.
    """
    on_terminal = bool(stream and (stream.isatty() or os.environ.get("FORCE_COLOR")))
    width = (
        max(min(shutil.get_terminal_size().columns, MOST_WIDTH), LEAST_WIDTH) if on_terminal else PIPE_WIDTH
    )
    coloured = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def styled(line: str, tone: str) -> str:
        line = line.rstrip()
        return f"\x1b[{_STYLES[tone]}m{line}\x1b[0m\n" if coloured and tone else f"{line}\n"

    for sections in drafts:
        parts = ("".join(styled(*line) for block in one for line in _lines(block, width)) for one in sections)
        if (page := "\n".join(filter(None, parts))).count("\n") <= SCREEN:
            break
    if (getattr(stream, "encoding", None) or "utf-8").lower().startswith("utf"):
        return page
    return page.translate(_PLAIN).encode("ascii", "replace").decode()


def _lines(block: Block, width: int) -> Lines:
    match block:
        case Prose(text, tone, marker):
            lines = textwrap.wrap(
                _WITH_UNIT.sub(r"\1" + UNBROKEN, one_line(text)),
                width,
                initial_indent=marker,
                subsequent_indent=" " * len(marker),
                break_on_hyphens=False,
                break_long_words=False,
            )
            yield from ((line.replace(UNBROKEN, " "), tone) for line in lines)
        case Listing(patch, is_diff=True):
            yield from ((INDENT + one_line(line.text), line.kind) for line in diffs.changes(patch))
        case Listing(code):  # Never wrapped, so that it can be pasted.
            yield from ((f"{INDENT}    {line}", "code") for line in printable(code).split("\n"))
        case Table():
            yield from _table(block, width)


def _table(table: Table, width: int) -> Lines:
    columns = zip(table.header, *(line.cells for line in table.lines), strict=True)
    sizes = [max(map(len, column)) + 2 for column in columns]
    title, labels = one_line(table.title.lower()), [one.leads[0] + one_line(one.label) for one in table.lines]
    room = min(max(map(len, [title, *labels])), max(width - sum(sizes) - 2, 12))

    def row(label: str, cells: Iterable[str]) -> str:
        return f"  {shortened(label, room):<{room}}" + "".join(map(str.rjust, cells, sizes))

    yield row(title, table.header), "quiet"
    for label, line in zip(labels, table.lines, strict=True):
        text, below = row(label, line.cells), list(map(one_line, line.remarks))
        if below and len(text) + 2 + len(below[0]) <= width:
            text += f"  {below.pop(0)}"
        yield text, line.tone
        together = " · ".join(below)
        for remark in [together] if 0 < len(together) <= width - len(line.leads[1]) - 2 else below:
            yield f"  {line.leads[1]}{remark.replace('←', '↑')}", "" if line.tone else "quiet"
    yield from _lines(Prose(table.caption, "quiet", "  "), width)
