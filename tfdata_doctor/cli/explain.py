import sys

import click


def complete_rule(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from tfdata_doctor.rules.registry import all_rules

    return [rule.id for rule in all_rules() if rule.id.startswith(typed)]


@click.command("explain")
@click.argument("rule", required=False, shell_complete=complete_rule)
def command(rule: str | None) -> None:
    """Explain a rule, or list them all."""
    from tfdata_doctor.report import rule_pages, text
    from tfdata_doctor.rules.registry import rule_named

    width = text.width_of(sys.stdout)
    text.print_lines(
        rule_pages.page(rule_named(rule), width) if rule else rule_pages.listing(width), sys.stdout
    )
