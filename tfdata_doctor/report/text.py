"""The terminal report: is it the input, where, what to change, and what that gains."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple, TextIO

from rich.text import Text

from tfdata_doctor.report import fault_view, job_view, view, wording
from tfdata_doctor.report.advice import ILLUSTRATION, Suggestion, WhatToChange, advice_for
from tfdata_doctor.report.text_layout import (
    UNBROKEN,
    code_block,
    diff_block,
    paragraph,
    paragraphs,
    spaced,
    styled_for,
)
from tfdata_doctor.report.text_tree import stage_table
from tfdata_doctor.result import HostGroup, Job, Pipeline, Result
from tfdata_doctor.terminal import one_line

MOST_GROUPS = 5
_VERDICT_STYLES = {"input_bound": "bold red", "not_input_bound": "bold green", "inconclusive": "bold yellow"}


def render(result: Result, verbose: bool = False, stream: TextIO | None = None) -> str:
    return styled_for(stream, lambda width: _Page(width, verbose).lines(result))


class _Page(NamedTuple):
    width: int
    verbose: bool

    def lines(self, result: Result) -> Iterator[Text]:
        runs = defaultdict(list)
        for group in result.host_groups:
            runs[group.run].append(group)
        titles = {
            run: [Text(f"Run {one_line(run)}", "bold underline")] if len(runs) > 1 else [] for run in runs
        }
        faults = fault_view.as_text(result.data_faults or (), self.width)
        return spaced(faults, *(spaced(titles[run], *self._run(result, runs[run])) for run in runs), gap=2)

    def _run(self, result: Result, groups: list[HostGroup]) -> Iterator[Iterable[Text]]:
        job = view.job_of(result, result.pipelines[groups[0].pipelines[0]])
        hosts = view.hosts(result, groups[0].run, len(groups) if self.verbose else MOST_GROUPS)
        yield from self._job(job) if job else ()
        yield self._hosts(hosts) if hosts else ()
        shown = [
            result.pipelines[n] for one in (groups if self.verbose else groups[:1]) for n in one.pipelines
        ]
        for number, pipeline in enumerate(shown):
            named = len(shown) > 1 and not (job and pipeline.role)
            parts = compress([f"Host {pipeline.host}", f"Pipeline: {pipeline.name}"], [hosts, named])
            title = paragraph(" · ".join(parts), self.width, style="underline")
            advice = advice_for(pipeline, job)
            if job and pipeline.verdict == "not_input_bound" and not (pipeline.findings or self.verbose):
                # The job's own line has said how little it waits.
                yield [] if number else [*title, *paragraph(advice.opening, self.width)]
            elif number and not self.verbose and (hosts or not (pipeline.findings or pipeline.role)):
                yield [*title, *self._verdict(pipeline)]
            else:
                yield [*title, *self._pipeline(pipeline, job)]
                yield stage_table(pipeline, self.width, self.verbose)
                yield from self._advice(pipeline, advice, 1 if hosts and not self.verbose else None)

    def _verdict(self, subject: Job | Pipeline) -> Iterator[Text]:
        return paragraph(subject.summary, self.width, style=_VERDICT_STYLES[subject.verdict])

    def _job(self, job: Job) -> Iterator[Iterable[Text]]:
        shown = job_view.view_of(job)
        split = shown.split.replace(" ", UNBROKEN).replace(f"·{UNBROKEN}", "· ")
        yield [*self._verdict(job), *paragraph(shown.facts, self.width)]
        yield [*paragraph(split, self.width, "  "), *paragraph(shown.once, self.width, "  ", "dim")]
        yield paragraphs(shown.notes, self.width, "yellow")

    def _hosts(self, hosts: view.Hosts) -> Iterator[Text]:
        yield from paragraph(hosts.headline, self.width, style="bold")
        for count, diagnosis, names in hosts.groups:
            yield from paragraph(f"{diagnosis}: {names}", self.width, " " * 7, first=f"{count:>5}  ")
        if hosts.unlisted:
            yield Text(f"{hosts.unlisted:>5}  with other diagnoses (--verbose shows them)", "dim")

    def _pipeline(self, pipeline: Pipeline, job: Job | None) -> Iterator[Text]:
        if job and pipeline.role:
            yield from paragraph(wording.cost_to_job(pipeline), self.width, style="bold")
        else:
            yield from self._verdict(pipeline)
        yield from paragraph(wording.facts(pipeline), self.width)
        yield from paragraphs(pipeline.notes, self.width, "yellow")

    def _advice(
        self, pipeline: Pipeline, advice: WhatToChange, in_full: int | None
    ) -> Iterator[Iterable[Text]]:
        steps = advice.steps[:in_full]
        others = advice.steps[len(steps) :] + advice.others
        combined = advice.patch if steps == advice.steps else ""
        if not self.verbose:  # More cores are no news while a change to the code would help.
            hardware = {finding.rule for finding in pipeline.findings if finding.last_resort}
            others = [fix for fix in others if fix.rule not in hardware or fix.number == 1]
        yield paragraph(advice.opening, self.width, style="bold" if steps and pipeline.plan else "")
        yield from (self._fix(fix, with_patch=not combined) for fix in steps)
        yield [Text("The changes together:", "bold"), *diff_block(combined, "   ")] if combined else []
        after_plan = others and pipeline.plan and steps and steps == advice.steps
        heading = [Text("Other changes, each with its gain alone:")] if after_plan else []
        listed = (self._fix(fix, with_patch=True) if self.verbose else self._title(fix, "") for fix in others)
        yield [*heading, *spaced(*listed, gap=int(self.verbose))]
        yield self._footer(pipeline, advice)

    def _title(self, fix: Suggestion, style: str) -> Iterator[Text]:
        first, title = f"{fix.number}. ", " · ".join(filter(None, [fix.rule, fix.promise]))
        return paragraph(title, self.width, " " * len(first), style, first)

    def _fix(self, fix: Suggestion, with_patch: bool) -> Iterator[Text]:
        indent, where = " " * len(f"{fix.number}. "), fix.source and f"{fix.source}: "
        yield from self._title(fix, "bold")
        yield from paragraph(f"{where}{fix.evidence} {fix.action} {fix.detail}", self.width, indent)
        if fix.patch and with_patch:
            yield from diff_block(fix.patch, indent + "  ")
        elif fix.illustration:
            yield from paragraph(ILLUSTRATION, self.width, indent, "italic")
            yield from code_block(fix.illustration, indent + "    ")
        yield from paragraph(f"Catch: {fix.catch}", self.width, indent, "dim")

    def _footer(self, pipeline: Pipeline, advice: WhatToChange) -> Iterator[Text]:
        yield from paragraph(advice.closing, self.width)
        too_short = pipeline.verdict == "inconclusive" and not pipeline.findings  # as the opening has said
        if self.verbose or not too_short:
            for rules, why in wording.undecided_rules(pipeline):
                yield from paragraph(f"{rules} cannot tell. {why}", self.width, "  ", "dim", "")
        if self.verbose and pipeline.profiled:
            yield from paragraph(wording.fast_calls(pipeline), self.width, style="dim")
