"""Find the rules."""

import functools
import importlib
import pkgutil

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.rules import catalog
from tfdata_doctor.rules.data_faults import FAULT_RULES
from tfdata_doctor.rules.data_faults.fault import FaultRule
from tfdata_doctor.rules.rule import Rule


@functools.cache
def all_rules() -> tuple[Rule, ...]:
    modules = (
        importlib.import_module(f"{catalog.__name__}.{found.name}")
        for found in pkgutil.iter_modules(catalog.__path__)
    )
    return tuple(module.RULE for module in modules)


def all_pages() -> tuple[FaultRule | Rule, ...]:
    """Faults in the data come before speed."""
    return (*FAULT_RULES, *all_rules())


def is_about_speed(name: str) -> bool:
    return any(rule.about_speed for rule in all_rules() if rule.id == name)


def rule_named(name: str) -> FaultRule | Rule:
    rules = {rule.id: rule for rule in all_pages()}
    if name in rules:
        return rules[name]
    import difflib

    close = difflib.get_close_matches(name, rules, 1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise TfdataDoctorError(f"There is no rule {name!r}. {hint}`tfdata-doctor explain` lists them.")
