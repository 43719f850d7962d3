"""Set blocks as Markdown, in which text stays text, on GitHub too."""

import re
from collections.abc import Sequence

from tfdata_doctor.report import diffs, wording
from tfdata_doctor.report.blocks import Block, Listing, Prose, Sections, Table
from tfdata_doctor.report.text_layout import UNBROKEN
from tfdata_doctor.terminal import code_line, one_line, printable, shortened

MOST_CHARACTERS = 60_000  # GitHub takes 65,536 in a comment.
LONGEST_NAME, LONGEST_PROSE, LONGEST_CODE = 120, 1500, 2000
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#]|^[-+=]|(?:(?<=^\d)|(?<=^\d\d))[.)](?!\d)")
# GitHub finds mentions, issue numbers, emoji and links after it has undone the escapes.
_LINKED = re.compile(r"@|#(?=\d)|GH-(?=\d)|:(?=//|[\w+-]+:)|www(?=\.)", re.IGNORECASE)
_WORD_JOINER = "\u2060"
_FORMS = {"": "{}", "quiet": "{}", "title": "**{}**", "note": "> {}"}  # Any other tone is a headline's.


def typeset(sections: Sections) -> str:
    """As many whole blocks as fit in a comment."""
    text = ""
    for block in filter(None, (_block(block) for section in sections for block in section)):
        if len(text) + len(block) > MOST_CHARACTERS:
            return text + "The rest is left out here. The JSON report has it all.\n"
        text += f"{block}\n\n"
    return text[:-1]


def _block(block: Block) -> str:
    match block:
        case Prose(text, tone, marker):
            form = _FORMS.get(tone, "## {}")
            return text and form.format(marker.lstrip() + prose(text.replace(UNBROKEN, " ")))
        case Listing(patch, is_diff=True):
            return fenced("".join(code_line(one.text) + one.end for one in diffs.lines(patch))[:-1], "diff")
        case Listing(code):
            return fenced(shortened(printable(code), LONGEST_CODE), "python")
        case Table(title, header, lines, caption):
            rows = (
                [
                    name(one.leads[0].replace(" ", UNBROKEN) + one.label),
                    *one.cells,
                    prose(" · ".join(one.remarks)),
                ]
                for one in lines
            )
            rule = [":--", *("--:" for _ in header), ":--"]
            return "\n".join([*map(_row, [[prose(title), *header, ""], rule, *rows]), "", caption]).strip()


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in cells) + " |"


def prose(text: str) -> str:
    parts = wording.COMMAND.split(shortened(one_line(text), LONGEST_PROSE).strip())
    return "".join(f"`{part}`" if number % 2 else _escaped(part) for number, part in enumerate(parts))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _LINKED.sub(rf"\g<0>{_WORD_JOINER}", text))


def name(text: str) -> str:
    text = shortened(one_line(text), LONGEST_NAME)
    ticks = _more_ticks_than(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}" if text else ""


def fenced(code: str, language: str) -> str:
    fence = _more_ticks_than(code, 3)
    return f"{fence}{language}\n{code}\n{fence}"


def _more_ticks_than(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
