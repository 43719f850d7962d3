"""The terminal report: is it the input, where, what to change, and what that gains."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from rich.text import Text

from tfdata_doctor import units
from tfdata_doctor.report import view, wording
from tfdata_doctor.report.terminal import one_line
from tfdata_doctor.report.text_layout import code_block, paragraph, styled_for
from tfdata_doctor.report.text_tree import stage_table
from tfdata_doctor.result import HostGroup, Pipeline, Result

FINDINGS_IN_FULL = 3
MOST_GROUPS = 5
_VERDICT_STYLES = {"input_bound": "bold red", "not_input_bound": "bold green", "inconclusive": "bold yellow"}


def show(result: Result, file: TextIO, verbose: bool = False) -> None:
    file.write(render(result, verbose, file))


def render(result: Result, verbose: bool = False, stream: TextIO | None = None) -> str:
    return styled_for(stream, lambda width: _Page(width, verbose).lines(result))


class _Page(NamedTuple):
    width: int
    verbose: bool

    def lines(self, result: Result) -> Iterator[Text]:
        runs = defaultdict(list)
        for group in result.host_groups:
            runs[group.run].append(group)
        for number, (run, groups) in enumerate(runs.items()):
            if len(runs) > 1:
                yield from [Text()] * 2 if number else []
                yield from (Text(f"Run {one_line(run)}", "bold underline"), Text())
            yield from self._run(result, groups)

    def _run(self, result: Result, groups: list[HostGroup]) -> Iterator[Text]:
        hosts = view.hosts(result, groups[0].run, len(groups) if self.verbose else MOST_GROUPS)
        many_hosts = hosts is not None
        yield from self._hosts(hosts) if hosts else ()
        shown = [
            result.pipelines[n] for group in (groups if self.verbose else groups[:1]) for n in group.pipelines
        ]
        for number, pipeline in enumerate(shown):
            title = [f"Host {pipeline.host}"] * many_hosts + [f"Pipeline: {pipeline.name}"] * (len(shown) > 1)
            yield from [Text()] if number or many_hosts else []
            yield from paragraph(" · ".join(title), self.width, style="underline")
            if number and not self.verbose and (many_hosts or not pipeline.findings):
                yield from paragraph(pipeline.summary, self.width, style=_VERDICT_STYLES[pipeline.verdict])
            else:
                yield from self._pipeline(pipeline, 1 if many_hosts else FINDINGS_IN_FULL)

    def _hosts(self, hosts: view.Hosts) -> Iterator[Text]:
        yield from paragraph(hosts.headline, self.width, style="bold")
        for count, diagnosis, names in hosts.groups:
            yield from paragraph(f"{diagnosis}: {names}", self.width, " " * 7, first=f"{count:>5}  ")
        if hosts.unlisted:
            yield Text(f"{hosts.unlisted:>5}  with other diagnoses (--verbose shows them)", "dim")

    def _pipeline(self, pipeline: Pipeline, in_full: int) -> Iterator[Text]:
        yield from paragraph(pipeline.summary, self.width, style=_VERDICT_STYLES[pipeline.verdict])
        yield from paragraph(" · ".join(wording.facts(pipeline)), self.width)
        for note in pipeline.notes:
            yield from paragraph(note, self.width, style="yellow")
        yield Text()
        yield from stage_table(pipeline, self.width, self.verbose)
        for fix in view.fixes(pipeline):
            full = self.verbose or fix.number <= in_full
            yield from [Text()] if full or fix.number == in_full + 1 else []
            yield from self._fix(fix, full)
        yield Text()
        yield from self._footer(pipeline)

    def _fix(self, fix: view.Fix, full: bool) -> Iterator[Text]:
        indent = " " * len(first := f"{fix.number}. ")
        yield from paragraph(
            " · ".join(filter(None, [fix.rule, fix.promise])), self.width, indent, "bold", first
        )
        if full:
            where = fix.source and f"{fix.source}: "
            yield from paragraph(f"{where}{fix.evidence} {fix.action} {fix.detail}", self.width, indent)
            yield from code_block(fix.code, indent + "    ")
            yield from paragraph(f"Catch: {fix.catch}", self.width, indent, "dim")

    def _footer(self, pipeline: Pipeline) -> Iterator[Text]:
        if not pipeline.findings:
            yield from paragraph(wording.why_no_fix(pipeline), self.width)
        for rules, why in wording.undecided_rules(pipeline):
            yield from paragraph(f"Cannot tell ({rules}): {why}", self.width, "  ", "dim", "")
        counts = f"{pipeline.fast_calls:,} of {units.plural(pipeline.calls, 'call')} returned within 50 µs."
        if pipeline.verdict == "input_bound" and (pipeline.cores_needed or 0) > 1:
            counts += f" Keeping the model fed takes about {math.ceil(pipeline.cores_needed or 0)} cores."
        yield from paragraph(counts, self.width, style="dim")
