"""What to change, in the words that every format uses: the plan first, and the rest after it."""

import math
from typing import NamedTuple

from tfdata_doctor.report import wording
from tfdata_doctor.report.job_view import what_gains
from tfdata_doctor.report.outline import distinct_labels, outline
from tfdata_doctor.result import Finding, Job, Pipeline, Plan
from tfdata_doctor.thresholds import NO_GAIN, SMALLEST_GAIN

MOST_FIXES = 20
MOST_WITHOUT_A_PLAN = 3
ILLUSTRATION = "An illustration, to adapt to your own code:"
_COUNTS = {2: "Two", 3: "Three", 4: "Four"}


class Suggestion(NamedTuple):
    number: int
    rule: str
    stage: str
    source: str
    gain: str  # `about 1.8× faster (1.6–2.0)`, if there is one
    proviso: str  # what the gain depends on
    evidence: str
    action: str  # the advice's first sentence
    detail: str
    patch: str
    illustration: str  # only if there is no patch
    catch: str

    @property
    def promise(self) -> str:
        return ", ".join(filter(None, [self.gain, self.proviso]))


class WhatToChange(NamedTuple):
    opening: str
    steps: list[Suggestion]
    others: list[Suggestion]
    closing: str
    plan: Plan | None  # that the steps follow


def advice_for(pipeline: Pipeline, job: Job | None = None) -> WhatToChange:
    plan, findings = _leading_plan(pipeline), list(pipeline.findings)
    steps = list(plan.steps) if plan else findings[:MOST_WITHOUT_A_PLAN]
    planned = {(step.rule, step.stage) for step in steps}
    others = [finding for finding in findings if (finding.rule, finding.stage) not in planned]
    labels = distinct_labels(outline(pipeline))
    fixes = [
        _fix(n, finding, pipeline, labels) for n, finding in enumerate([*steps, *others][:MOST_FIXES], 1)
    ]
    return WhatToChange(
        _opening(pipeline, plan, job) if fixes else wording.why_no_fix(pipeline, not job or job.finished),
        fixes[: len(steps)],
        fixes[len(steps) :],
        " ".join(filter(None, [_cores(pipeline, steps), _how_to_try(steps)])),
        plan,
    )


def _leading_plan(pipeline: Pipeline) -> Plan | None:
    """A plan holds only edits, and must not hide better advice that needs the user's own hand."""
    best = next((one for one in pipeline.findings if not one.last_resort), None)
    would_hide_it = best and not best.patch and pipeline.plan and pipeline.plan.patch
    return None if would_hide_it else pipeline.plan


def _opening(pipeline: Pipeline, plan: Plan | None, job: Job | None) -> str:
    if not plan or not plan.steps:
        return "Each gain is for that change alone." if len(pipeline.findings) > 1 else ""
    count = len(plan.steps)
    if count == 1:  # It would only repeat the step's own line.
        return ""
    changes = f"{_COUNTS.get(count, count)} changes"
    if not plan.predicted_speedup or plan.predicted_speedup < NO_GAIN:
        return f"{changes} should help."
    gain = wording.gain(plan.predicted_speedup, plan.speedup_range)
    return f"{changes} should make {what_gains(job)} {gain}."


def _fix(number: int, finding: Finding, pipeline: Pipeline, labels: dict[int, str]) -> Suggestion:
    speedup, stage, limit = finding.predicted_speedup, finding.stage, finding.next_limit
    hidden = speedup is not None and speedup < NO_GAIN
    provisos = [
        (f"no gain until {limit} is faster too" if limit else "no gain alone") if hidden else "",
        finding.condition,
    ]
    action, stop, detail = finding.advice.partition(". ")
    return Suggestion(
        number,
        finding.rule,
        stage="" if stage is None else labels[stage],
        source=finding.source or (stage is not None and pipeline.stages[stage].source) or "",
        gain="" if speedup is None or hidden else wording.gain(speedup, finding.speedup_range),
        proviso=", ".join(filter(None, provisos)),
        evidence=finding.evidence,
        action=action + stop.strip(),
        detail=detail,
        patch=finding.patch or "",
        illustration="" if finding.patch else finding.code,
        catch=finding.catch + (f" After this change, the limit is {limit}." if limit and not hidden else ""),
    )


def _cores(pipeline: Pipeline, steps: list[Finding]) -> str:
    """Said only where no change to the code would help enough to be seen."""
    helps = any((step.predicted_speedup or SMALLEST_GAIN) >= SMALLEST_GAIN for step in steps)
    is_moot = helps or (steps and pipeline.role == "validation")  # Its gains are small shares of the job.
    needed = math.ceil(pipeline.cores_needed or 0)
    if not pipeline.bottleneck or is_moot or needed <= (pipeline.cores or math.inf):
        return ""
    return f"As it is written, this pipeline needs about {needed} cores to keep the model fed."


def _how_to_try(steps: list[Finding]) -> str:
    patched = [step for step in steps if step.patch and ".py:" in (step.source or "")]
    allow = "".join(f" --allow {need}" for need in sorted({need for step in patched for need in step.needs}))
    command = f"`tfdata-doctor fix{allow} YOUR_SCRIPT`"
    return f"To try it: {command}" if patched else ""
