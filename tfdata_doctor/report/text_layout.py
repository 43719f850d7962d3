"""Lay text out for a terminal, a pipe or a file."""

import io
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from rich.console import Console
from rich.text import Text

from tfdata_doctor.report import diffs
from tfdata_doctor.terminal import one_line, printable

PIPE_WIDTH, LEAST_WIDTH, MOST_WIDTH = 80, 40, 100
UNBROKEN = "\xa0"  # a space at which no line ends
_WITH_UNIT = re.compile(r"(\d) (?=(?:[mµ]?s|min|h|[kMGT]?B)\b)")
_DIFF_STYLES = {"head": "dim", "removed": "red", "added": "green"}
_PLAIN = str.maketrans("└├│─█▏▎▍▌▋▊▉×–µ·←↑…", "`||-#...####x-u-<^~")


def styled_for(stream: TextIO | None, lines: Callable[[int], Iterable[Text]]) -> str:
    """`lines` takes the width. In colour for a terminal, and in ASCII for a stream that cannot carry more."""
    target = Console(file=stream or io.StringIO(), force_jupyter=False)
    width = max(min(target.width, MOST_WIDTH), LEAST_WIDTH) if target.is_terminal else PIPE_WIDTH
    # The caller writes the text, because rich ends the process when it meets a closed pipe.
    styled = io.StringIO()
    console = Console(
        file=styled, color_system="standard" if target.color_system else None, force_jupyter=False
    )
    for line in lines(width):
        line.rstrip()
        if not target.encoding.startswith("utf"):
            line.plain = line.plain.translate(_PLAIN).encode("ascii", "replace").decode()
        console.print(line, soft_wrap=True)
    return styled.getvalue()


def paragraph(
    text: str, width: int, indent: str = "", style: str = "", first: str | None = None
) -> Iterator[Text]:
    lines = textwrap.wrap(
        _WITH_UNIT.sub(r"\1" + UNBROKEN, one_line(text)),
        width,
        initial_indent=indent if first is None else first,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return (Text(line.replace(UNBROKEN, " "), style) for line in lines)


def paragraphs(texts: Iterable[str], width: int, style: str) -> Iterator[Text]:
    return (line for text in texts for line in paragraph(text, width, style=style))


def spaced(*blocks: Iterable[Text], gap: int = 1) -> Iterator[Text]:
    """With empty lines between those that have any lines."""
    for number, block in enumerate(filter(None, map(list, blocks))):
        yield from (Text() for _ in range(gap if number else 0))
        yield from block


def code_block(code: str, indent: str) -> Iterator[Text]:
    """Never wrapped, so that it can be pasted."""
    return (Text(indent + line, "cyan") for line in printable(code).split("\n"))


def diff_block(patch: str, indent: str) -> Iterator[Text]:
    return (Text(indent + one_line(line.text), _DIFF_STYLES[line.kind]) for line in diffs.changes(patch))
