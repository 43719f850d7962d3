"""Put text into Markdown so that it stays text, on GitHub too."""

import re
from collections.abc import Iterable, Sequence

from tfdata_doctor.report import diffs, wording
from tfdata_doctor.terminal import code_line, one_line, printable, shortened

MOST_CHARACTERS = 60_000  # GitHub takes 65,536 in a comment.
LONGEST_NAME, LONGEST_PROSE, LONGEST_CODE = 120, 800, 2000
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#]|^[-+=]|(?<=^\d)[.)]|(?<=^\d\d)[.)]")
# GitHub finds mentions, issue numbers, emoji and links after it has undone the escapes.
_LINKED = re.compile(r"@|#(?=\d)|GH-(?=\d)|:(?=//|[\w+-]+:)|www(?=\.)", re.IGNORECASE)
_WORD_JOINER = "\u2060"


def joined(blocks: Iterable[str]) -> str:
    """As many whole blocks as fit in a comment."""
    text = ""
    for block in filter(None, blocks):
        if len(text) + len(block) > MOST_CHARACTERS:
            return text + "The rest is left out here. The JSON report has it all.\n"
        text += f"{block}\n\n"
    return text[:-1]


def quoted(notes: Iterable[str], opening: str = "") -> list[str]:
    return [f"> {opening}{prose(note)}" for note in notes]


def prose(text: str) -> str:
    parts = wording.COMMAND.split(shortened(one_line(text), LONGEST_PROSE).strip())
    return "".join(f"`{part}`" if number % 2 else _escaped(part) for number, part in enumerate(parts))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _LINKED.sub(rf"\g<0>{_WORD_JOINER}", text))


def name(text: str) -> str:
    text = shortened(one_line(text), LONGEST_NAME)
    ticks = _more_ticks_than(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}" if text else ""


def code_block(code: str) -> str:
    return fenced(shortened(printable(code), LONGEST_CODE), "python")


def diff_block(patch: str) -> str:
    return fenced("".join(code_line(line.text) + line.end for line in diffs.lines(patch))[:-1], "diff")


def fenced(code: str, language: str) -> str:
    fence = _more_ticks_than(code, 3)
    return f"{fence}{language}\n{code}\n{fence}"


def _more_ticks_than(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The cells are Markdown already. Those after the text columns are aligned as numbers."""
    rule = [":--" if number < text_columns else "--:" for number in range(len(header))]
    lines = ([re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in cells] for cells in [header, rule, *rows])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
