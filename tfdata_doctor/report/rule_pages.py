"""A rule's documentation, for the terminal. docs/rules.md is written from the same sections."""

from collections.abc import Iterator

from rich.text import Text

from tfdata_doctor.report.text_layout import code_block, paragraph
from tfdata_doctor.rules.data_faults.fault import FaultRule
from tfdata_doctor.rules.registry import all_pages
from tfdata_doctor.rules.rule import Rule


def listing(width: int) -> Iterator[Text]:
    column = max(len(rule.id) for rule in all_pages()) + 2
    for rule in all_pages():
        yield from paragraph(rule.summary, width, " " * column, first=rule.id.ljust(column))


def page(rule: FaultRule | Rule, width: int) -> Iterator[Text]:
    yield from paragraph(f"{rule.id}: {rule.summary}", width, style="bold")
    for title, text, is_code in sections(rule):
        yield from (Text(), Text(title, "bold"))
        yield from code_block(text, "    ") if is_code else paragraph(text, width, "  ")


def sections(rule: FaultRule | Rule) -> list[tuple[str, str, bool]]:
    return [
        ("When", rule.when, False),
        ("Why", rule.why, False),
        ("Example", rule.example, True),
        ("Instead", rule.instead, True),
        ("Catch", rule.catch, False),
    ]
