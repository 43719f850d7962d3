import sys

import click


def complete_rule(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from tfdata_doctor.rules.registry import all_pages

    return [rule.id for rule in all_pages() if rule.id.startswith(typed)]


@click.command("explain")
@click.argument("rule", required=False, shell_complete=complete_rule)
def command(rule: str | None) -> None:
    """Explain a rule, or list them all."""
    from tfdata_doctor.report import rule_pages, text_layout
    from tfdata_doctor.rules.registry import rule_named

    sections = rule_pages.page(rule_named(rule)) if rule else rule_pages.listing()
    print(text_layout.typeset([sections], sys.stdout), end="")
