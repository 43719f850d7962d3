"""A rule's documentation, for the terminal. docs/rules.md is written from the same sections."""

from tfdata_doctor.report.blocks import Listing, Prose, Sections
from tfdata_doctor.rules.data_faults.fault import FaultRule
from tfdata_doctor.rules.registry import all_pages
from tfdata_doctor.rules.rule import Rule


def listing() -> Sections:
    column = max(len(rule.id) for rule in all_pages()) + 2
    yield [Prose(rule.summary, marker=rule.id.ljust(column)) for rule in all_pages()]


def page(rule: FaultRule | Rule) -> Sections:
    yield [Prose(f"{rule.id}: {rule.summary}", "title")]
    for title, text, is_code in sections(rule):
        yield [Prose(title, "title"), Listing(text) if is_code else Prose(text, marker="  ")]


def sections(rule: FaultRule | Rule) -> list[tuple[str, str, bool]]:
    return [
        ("When", rule.when, False),
        ("Why", rule.why, False),
        ("Example", rule.example, True),
        ("Instead", rule.instead, True),
        ("Catch", rule.catch, False),
    ]
