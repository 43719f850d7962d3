"""The report as Markdown, for a pull request or a CI summary."""

from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.report import fault_view, job_view, view, wording
from tfdata_doctor.report.advice import ILLUSTRATION, Suggestion, WhatToChange, advice_for
from tfdata_doctor.report.diagram import Box, diagram
from tfdata_doctor.report.markdown_text import code_block, diff_block, joined, name, prose, quoted, table
from tfdata_doctor.result import Pipeline, Result

MOST_OTHERS = 30


def render(result: Result) -> str:
    return joined(_blocks(result))


def _blocks(result: Result) -> Iterator[str]:
    pipeline, job, hosts, subject, others = overview = view.overview(result)
    yield from fault_view.as_markdown(result.data_faults or ())
    yield from (f"## {prose(overview.summary)}", " · ".join(map(name, subject)))
    if job:
        shown = job_view.view_of(job)
        yield from (f"{shown.facts} {shown.once}".strip(), shown.split, *quoted(shown.notes))
        yield f"**{prose(wording.cost_to_job(pipeline))}**"
    yield from (wording.facts(pipeline), *quoted(pipeline.notes))
    if hosts:
        yield f"**{prose(hosts.headline)}**"
    yield from _advice(advice_for(pipeline, job))
    yield from _stages(pipeline)
    if pipeline.unknowns:
        yield "### What could not be told"
        yield "\n".join(
            f"- {prose(f'{rules} cannot tell. {why}')}" for rules, why in wording.undecided_rules(pipeline)
        )
    if others:
        yield from _others(others)
    if patch := view.joint_patch(result):
        yield from (f"### {view.JOINT_PATCH}", view.IN_THEIR_PLACE, diff_block(patch))
    yield from quoted(result.warnings, "Warning: ")


def _advice(advice: WhatToChange) -> Iterator[str]:
    yield from ("### What to change", prose(advice.opening))
    for fix in advice.steps:
        yield from _fix(fix, with_patch=not advice.patch)
    yield from ("The changes together:", diff_block(advice.patch)) if advice.patch else ()
    yield prose(advice.closing)
    if advice.others:
        yield "<details><summary>Other changes, each with its gain alone</summary>"
        for fix in advice.others:
            yield from _fix(fix, with_patch=True)
        yield "</details>"


def _fix(fix: Suggestion, with_patch: bool) -> Iterator[str]:
    yield " · ".join(
        filter(None, [f"**{fix.number}. {prose(fix.rule)}**", prose(fix.promise), name(fix.source)])
    )
    yield f"{prose(fix.evidence)} {prose(f'{fix.action} {fix.detail}')}"
    if fix.patch and with_patch:
        yield diff_block(fix.patch)
    elif fix.illustration:
        yield from (f"*{ILLUSTRATION}*", code_block(fix.illustration))
    yield f"Catch: {prose(fix.catch)}"


def _stages(pipeline: Pipeline) -> Iterator[str]:
    drawn = diagram(pipeline)
    yield "### Pipeline"
    yield table(
        ["Stage, from the source", "Where", "Share of wait", "Work per step", "Parallel"],
        (_stage(pipeline, box) for box in drawn.boxes),
        text_columns=2,
    )
    if drawn.left_out:
        yield f"Left out: the {units.plural(drawn.left_out, 'cheapest stage')}."
    if ops := view.costliest_ops(pipeline)[:3]:
        listed = ", ".join(f"{name(op.type)} {units.milliseconds(op.ms_per_step)}" for op, _ in ops)
        yield f"Costliest ops, per step: {listed}."


def _stage(pipeline: Pipeline, box: Box) -> list[str]:
    row, label = box.row, name(box.label)
    if box.depth:
        label = "│ " * (box.depth - 1) + ("└ " if box.ends_branch else "│ " if row.inputs else "┌ ") + label
    if row.stage == pipeline.bottleneck:
        label += " **← bottleneck**"
    return [label, name(row.stage.source or ""), *view.cells(pipeline, row)]


def _others(others: list[view.Listed]) -> Iterator[str]:
    yield "### Other pipelines, hosts and runs"
    rows = (
        [
            name(entry.title),
            prose(wording.diagnosis_in_brief(entry.pipeline)),
            name(entry.pipeline.findings[0].rule) if entry.pipeline.findings else "",
        ]
        for entry in others[:MOST_OTHERS]
    )
    yield table(["Which", "Diagnosis", "First fix"], rows, text_columns=3)
    if others[MOST_OTHERS:]:
        yield f"{len(others) - MOST_OTHERS} more are in the JSON report."
