"""The patches of a diagnosis, joined into the diffs that are worth one of the few starts of the script."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tfdata_doctor.edits.unified import Diff
from tfdata_doctor.result import Finding, Pipeline
from tfdata_doctor.rules.patcher import joined
from tfdata_doctor.rules.registry import all_rules
from tfdata_doctor.trials.request import PERMISSIONS


class Choice(NamedTuple):
    findings: tuple[Finding, ...]
    diff: Diff
    predicted_speedup: float | None

    @property
    def needs(self) -> frozenset[str]:
        return frozenset(need for finding in self.findings for need in finding.needs)

    @property
    def rule(self) -> str:
        return " + ".join(dict.fromkeys(finding.rule for finding in self.findings))


class Choices(NamedTuple):
    best: Mapping[frozenset[str], Choice]  # for each set of `--allow` words
    findings: tuple[Finding, ...]  # best first, with those that have no patch

    def within(self, words: frozenset[str]) -> list[Choice]:
        """The largest expected gain first."""
        return [*filter(None, [self.best.get(words)]), *_alone(self.findings, words)]


def choices(pipelines: Sequence[tuple[Pipeline, frozenset[str]]]) -> Choices:
    """Each pipeline comes with the kinds of change that can gain anything in its loop."""
    best, made = {}, dict[tuple[Diff, ...], Choice]()
    for count in range(len(PERMISSIONS) + 1):
        for words in map(frozenset[str], itertools.combinations(PERMISSIONS, count)):
            if parts := [part for one, useful in pipelines for part in _parts(one, words & useful)]:
                key = tuple(part.diff for part in parts)
                best[words] = made[key] = made.get(key) or _joined(parts)
    found = (one for pipeline, useful in pipelines for one in _findings(pipeline) if useful >= {*one.needs})
    return Choices(best, tuple({(one.rule, one.source): one for one in found}.values()))


def _findings(pipeline: Pipeline) -> list[Finding]:
    not_about_speed = {rule.id for rule in all_rules() if not rule.about_speed}
    return [one for one in pipeline.findings if one.rule not in not_about_speed or one.predicted_speedup]


def _alone(findings: Sequence[Finding], words: frozenset[str]) -> Iterator[Choice]:
    for one in findings:
        if isinstance(one.patch, Diff) and words >= {*one.needs}:
            yield Choice((one,), one.patch, one.predicted_speedup)


def _parts(pipeline: Pipeline, words: frozenset[str]) -> list[Choice]:
    """The plan, if it is allowed and no finding alone gains more. One may be too unsure for a plan."""
    plan, findings = pipeline.plan, list(_alone(_findings(pipeline), words))
    best = max(findings, key=_gain, default=None)
    if plan and isinstance(plan.patch, Diff) and plan.patch.origin:
        whole = Choice(plan.steps, plan.patch, plan.predicted_speedup)
        if whole.needs <= words and _gain(whole) >= _gain(best or whole):
            return [whole, *(one for one in findings[:1] if one.predicted_speedup is None)]
    steps = list(_alone(plan.steps, words)) if plan else []
    parts = [*steps, *(one for one in findings if one.diff not in [step.diff for step in steps])]
    return sorted(parts, key=lambda one: best is None or one.diff != best.diff)


def _gain(choice: Choice) -> float:
    return choice.predicted_speedup or 1.0


def _joined(parts: Sequence[Choice]) -> Choice:
    """A part that does not fit with those before it is left out."""
    kept, choice = [parts[0].diff], parts[0]
    for part in parts[1:]:
        if isinstance(diff := joined([*kept, part.diff]), Diff) and diff != choice.diff:
            kept.append(part.diff)
            choice = Choice((*choice.findings, *part.findings), diff, None)
    return choice
