"""What a page is made of, before it is set for a terminal or as Markdown."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Prose(NamedTuple):
    text: str
    tone: str = ""  # "title", "note" or "quiet"; of a headline, its verdict
    marker: str = ""  # a number or an indent, from which the lines hang


class Listing(NamedTuple):
    code: str
    is_diff: bool = False


class TableLine(NamedTuple):
    label: str
    cells: Sequence[str]  # our own words and numbers; text from a trace goes in `label` and `remarks`
    remarks: Sequence[str] = ()
    tone: str = ""  # "better" or "worse"
    leads: tuple[str, str] = ("", "  ")  # a tree's lines: before the label, and before a remark below it


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    lines: Sequence[TableLine]
    caption: str = ""


Block = Prose | Listing | Table
Sections = Iterable[Iterable[Block]]

INDENT = "   "
