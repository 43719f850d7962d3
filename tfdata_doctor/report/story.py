"""The report for a terminal or a pull request: is it the input, where, what to change, and what that gains.

It says what bears on the user's next step. The rest is in the HTML report, and here if `verbose`.
"""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from tfdata_doctor import units
from tfdata_doctor.report import job_view, view, wording
from tfdata_doctor.report.advice import ILLUSTRATION, MOST_FIXES, Suggestion, WhatToChange, advice_for
from tfdata_doctor.report.blocks import INDENT, Block, Listing, Prose, Sections
from tfdata_doctor.report.text_layout import UNBROKEN
from tfdata_doctor.report.text_tree import stage_table
from tfdata_doctor.result import DataFault, Job, Pipeline, Result

MOST_GROUPS, MOST_PIPELINES = 5, 3  # unless verbose


class _Room(NamedTuple):
    explained: int  # changes; any others are only named
    stages: int | None  # None: it is verbose


_ROOMS = (_Room(3, 7), _Room(2, 7), _Room(1, 7), _Room(1, 2), _Room(0, 2))


def drafts(result: Result, verbose: bool = False, said: Set[object] = frozenset()) -> Iterator[Sections]:
    """Each is shorter than the last. The `points` that were `said` before are only named."""
    for room in [_Room(MOST_FIXES, None)] if verbose else _ROOMS:
        yield _sections(result, room, said)


def points(result: Result) -> frozenset[object]:
    """What a report says, apart from its figures."""
    shown = _pipelines(result, result.pipelines[0].run, verbose=False)
    faults = [(fault.rule, fault.source) for fault in result.data_faults or ()]
    plan = _plan(shown)
    return frozenset([(result.job or shown[0]).verdict, _cause(shown[0]), plan, *plan, *faults])


def _cause(pipeline: Pipeline) -> object:
    return pipeline.bottleneck and (pipeline.role, pipeline.bottleneck.source or pipeline.bottleneck.label)


def _plan(pipelines: Sequence[Pipeline]) -> tuple[object, ...]:
    return tuple((fix.rule, fix.source) for one in pipelines for fix in advice_for(one).steps)


def _pipelines(result: Result, run: str, verbose: bool) -> list[Pipeline]:
    """The run's costliest, and the others on its host that have something to say."""
    groups = [group for group in result.host_groups if group.run == run]
    if verbose:
        return [result.pipelines[number] for group in groups for number in group.pipelines]
    first, *others = (result.pipelines[number] for number in groups[0].pipelines)
    return [first, *(one for one in others if one.findings or one.verdict == "input_bound")][:MOST_PIPELINES]


def fault_sections(faults: Sequence[DataFault], said: Set[object] = frozenset()) -> Sections:
    yield [Prose(wording.wrong_data(faults), "fault")] if faults else []
    for fault in faults:
        blocks: list[Block] = [Prose(f"{fault.rule} at {fault.source}", "title")]
        if (fault.rule, fault.source) not in said:
            blocks.append(Prose(f"{fault.effect} {fault.advice}", marker=INDENT))
            blocks += [Listing(fault.patch, is_diff=True)] if fault.patch else []
        yield blocks


def _sections(result: Result, room: _Room, said: Set[object]) -> Sections:
    yield from fault_sections(result.data_faults or (), said)
    runs = dict.fromkeys(group.run for group in result.host_groups)
    for run in runs:
        yield [Prose(f"Run {run}", "title")] if len(runs) > 1 else []
        yield from _RunStory(result, run, room, said).sections()


class _RunStory:
    def __init__(self, result: Result, run: str, room: _Room, said: Set[object]) -> None:
        self._room, self._explained, self._said = room, room.explained, said
        self._verbose = verbose = room.stages is None
        self._shown = _pipelines(result, run, verbose)
        self._job = view.job_of(result, self._shown[0])
        self._hosts = view.hosts(result, run, None if verbose else MOST_GROUPS)
        self._advice = [advice_for(pipeline, self._job) for pipeline in self._shown]
        is_whole = all(one.plan is advice.plan for one, advice in zip(self._shown, self._advice, strict=True))
        self._joint_patch = result.patch if is_whole and run == result.pipelines[0].run else None
        self._named: set[object] = set()  # One line often builds both training and validation.

    def sections(self) -> Sections:
        (first, *others), job, verbose = self._shown, self._job, self._verbose
        is_new = _cause(first) not in self._said
        opening = [*(self._job_times(job) if job else ()), *(_hosts(self._hosts) if self._hosts else ())]
        if verbose or not job:
            yield opening
            opening = list(self._verdict(first, leads=True))
        elif is_new:
            opening += _notes(first.cautions)
        yield opening + ([] if any(one.steps for one in self._advice) else [Prose(self._advice[0].opening)])
        yield [stage_table(first, self._room.stages)] if verbose or (first.bottleneck and is_new) else []
        yield list(self._changes(first, self._advice[0]))
        for pipeline, advice in zip(others, self._advice[1:], strict=True):
            table = [stage_table(pipeline, None)] if verbose else []
            yield [*self._verdict(pipeline, leads=False), *table, *self._changes(pipeline, advice)]
        if _plan(self._shown) not in self._said:
            patches = [self._joint_patch or one.plan.patch for one in self._advice if one.plan]
            yield [Listing(patch, is_diff=True) for patch in dict.fromkeys(patches) if patch]
            yield self._closing()

    def _job_times(self, job: Job) -> Iterator[Block]:
        shown, is_healthy = job_view.view_of(job), job.verdict == "not_input_bound" and not self._verbose
        parts = [
            part for part in shown.parts if not is_healthy or part.kind in ("train", "validate", "pause")
        ]
        split = " · ".join(f"{one.name} {units.percent(one.share)}".replace(" ", UNBROKEN) for one in parts)
        yield Prose(job.summary, job.verdict)
        yield Prose(f"{shown.extent}: {split}" if split else shown.extent, marker="  ")
        yield Prose(shown.ceiling, marker="  ")
        yield Prose(shown.once if self._verbose else "", "quiet", "  ")
        yield from _notes([*shown.pauses, *(job.notes if self._verbose else job.cautions)])

    def _verdict(self, pipeline: Pipeline, leads: bool) -> Iterator[Block]:
        in_job, verbose = self._job and pipeline.role, self._verbose
        names = [f"Host {pipeline.host}"] if self._hosts else []
        names += [f"Pipeline: {pipeline.name}"] if len(self._shown) > 1 and not in_job else []
        yield Prose(" · ".join(names), "quiet")
        if in_job:
            yield Prose(wording.cost_to_job(pipeline), "title")
        else:
            yield Prose(pipeline.summary, pipeline.verdict)
        if verbose or (leads and pipeline.verdict != "not_input_bound"):
            yield Prose(wording.facts(pipeline))
        yield from _notes(pipeline.notes if verbose else pipeline.cautions if leads else ())

    def _changes(self, pipeline: Pipeline, advice: WhatToChange) -> Iterator[Block]:
        steps = [fix for fix in advice.steps if self._verbose or (fix.rule, fix.source) not in self._named]
        self._named |= {(fix.rule, fix.source) for fix in steps if fix.source}
        if again := [fix.rule for fix in advice.steps if fix not in steps]:
            yield Prose(f"It gains from {units.listed(again)} too.")
        elif steps:
            yield Prose(advice.opening, "title")
        for fix in steps:
            yield from self._change(fix, with_patch=not advice.plan)
        if self._verbose and advice.others:
            yield Prose("Other changes, each with its gain alone:", "title")
            yield from (block for fix in advice.others for block in self._change(fix, with_patch=True))
        if self._verbose or (pipeline.bottleneck and not any(fix.gain for fix in advice.steps)):
            for rules, why in wording.undecided_rules(pipeline):
                yield Prose(f"{rules} cannot tell. {why}", "quiet")
        yield Prose(wording.fast_calls(pipeline) if self._verbose and pipeline.profiled else "", "quiet")

    def _change(self, fix: Suggestion, with_patch: bool) -> Iterator[Block]:
        title = f"{fix.rule} at {fix.source}" if fix.source else fix.rule
        yield Prose(f"{title} · {fix.promise}" if fix.promise else title, "title", f"{fix.number}. ")
        if not self._verbose and (not self._explained or (fix.rule, fix.source) in self._said):
            return
        self._explained -= 1
        yield Prose(f"{fix.evidence} {fix.action} {fix.detail}", marker=INDENT)
        if fix.illustration:
            yield from (Prose(ILLUSTRATION, "quiet", INDENT), Listing(fix.illustration))
        elif fix.patch and with_patch:
            yield Listing(fix.patch, is_diff=True)
        yield Prose(f"Catch: {fix.catch}" if self._verbose else "", "quiet", INDENT)

    def _closing(self) -> Iterator[Block]:
        yield Prose(next((one.closing for one in self._advice if one.closing), ""))
        planned = {fix.rule for one in self._advice for fix in one.steps}
        if planned and self._room.explained and not self._verbose:
            # More hardware is no news while a change to the code would help.
            rules = [found.rule for one in self._shown for found in one.findings if not found.last_resort]
            more = ["each change's catch", *(rule for rule in dict.fromkeys(rules) if rule not in planned)]
            yield Prose(f"With --verbose: {', '.join(more)}.", "quiet")


def _notes(texts: Sequence[str]) -> list[Block]:
    return [Prose(text, "note") for text in texts]


def _hosts(hosts: view.Hosts) -> Iterator[Block]:
    yield Prose(hosts.headline, "title")
    yield from (
        Prose(f"{diagnosis}: {names}", marker=f"{count:>5}  ") for count, diagnosis, names in hosts.groups
    )
    if hosts.unlisted:
        yield Prose("with other diagnoses (--verbose shows them)", "quiet", f"{hosts.unlisted:>5}  ")
