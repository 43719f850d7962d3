"""A rule's documentation, for the terminal and for docs/rules.md."""

import textwrap
from collections.abc import Iterator

from rich.text import Text

from tfdata_doctor.report.text_layout import code_block, paragraph
from tfdata_doctor.rules.registry import all_rules
from tfdata_doctor.rules.rule import Rule

MARKDOWN_WIDTH = 100


def listing(width: int) -> Iterator[Text]:
    column = max(len(rule.id) for rule in all_rules()) + 2
    for rule in all_rules():
        yield from paragraph(rule.summary, width, " " * column, first=rule.id.ljust(column))


def page(rule: Rule, width: int) -> Iterator[Text]:
    yield from paragraph(f"{rule.id}: {rule.summary}", width, style="bold")
    for title, text, is_code in _sections(rule):
        yield from (Text(), Text(title, "bold"))
        yield from code_block(text, "    ") if is_code else paragraph(text, width, "  ")


def markdown() -> str:
    parts = [
        "# Rules",
        "<!-- Written by `make docs` from tfdata_doctor/rules/catalog/. Edit the rule's own file. -->",
        "`tfdata-doctor explain RULE` prints one of these, and `analyze --ignore RULE` switches one off.\n"
        "[How findings are ranked](method.md#findings), and [what they really gain](accuracy.md).",
        "\n".join(
            [
                "| Rule | Finds |",
                "|---|---|",
                *(f"| [`{r.id}`](#{r.id}) | {r.summary} |" for r in all_rules()),
            ]
        ),
    ]
    for rule in all_rules():
        parts.append(f"## {rule.id}")
        for title, text, is_code in _sections(rule):
            wrapped = textwrap.fill(f"**{title}.** {text}", MARKDOWN_WIDTH, break_on_hyphens=False)
            parts.append(f"**{title}:**\n\n```python\n{text}\n```" if is_code else wrapped)
    return "\n\n".join(parts) + "\n"


def _sections(rule: Rule) -> list[tuple[str, str, bool]]:
    return [
        ("When", rule.when, False),
        ("Why", rule.why, False),
        ("Example", rule.example, True),
        ("Instead", rule.instead, True),
        ("Catch", rule.catch, False),
    ]
