"""The terminal report: is it the input, where, what to change, and what that gains."""

import io
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TextIO

from rich.console import Console
from rich.text import Text

from tfdata_doctor import units
from tfdata_doctor.report import view, wording
from tfdata_doctor.report.terminal import one_line, printable
from tfdata_doctor.report.text_tree import stage_table
from tfdata_doctor.result import Finding, HostGroup, Pipeline, Result

PIPE_WIDTH, MOST_WIDTH = 80, 100
FINDINGS_IN_FULL = 3
MOST_GROUPS = 5
_VERDICT_STYLES = {"input_bound": "bold red", "not_input_bound": "bold green", "inconclusive": "bold yellow"}
_PLAIN = str.maketrans("└├│─█▏▎▍▌▋▊▉×–µ·←↑…", "`||-#...####x-u-<^~")


def show(result: Result, file: TextIO, verbose: bool = False) -> None:
    print_lines(_Page(width_of(file), verbose).lines(result), file)


def render(result: Result, verbose: bool = False) -> str:
    show(result, file := io.StringIO(), verbose)
    return file.getvalue()


def width_of(file: TextIO) -> int:
    console = Console(file=file)
    return max(min(console.width, MOST_WIDTH), 40) if console.is_terminal else PIPE_WIDTH


def print_lines(lines: Iterable[Text], file: TextIO) -> None:
    """In colour on a terminal, and in ASCII where the stream cannot carry more."""
    console = Console(file=file, soft_wrap=True, highlight=False, force_jupyter=False)
    for line in lines:
        line.rstrip()
        if not console.encoding.startswith("utf"):
            line.plain = line.plain.translate(_PLAIN).encode("ascii", "replace").decode()
        console.print(line)


def paragraph(
    text: str, width: int, indent: str = "", style: str = "", first: str | None = None
) -> Iterator[Text]:
    lines = textwrap.wrap(
        one_line(text),
        width,
        initial_indent=indent if first is None else first,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return (Text(line, style) for line in lines)


def code_block(code: str, indent: str) -> Iterator[Text]:
    """Never wrapped, so that it can be pasted."""
    return (Text(indent + line, "cyan") for line in printable(code).split("\n"))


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
        hosts = view.hosts(result, groups[0].run)
        many_hosts = hosts is not None
        if hosts:
            yield from paragraph(hosts.headline, self.width, style="bold")
            yield from self._groups(result, groups)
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

    def _groups(self, result: Result, groups: list[HostGroup]) -> Iterator[Text]:
        listed = groups if self.verbose else groups[:MOST_GROUPS]
        for group in listed:
            brief = wording.diagnosis_in_brief(result.pipelines[group.pipelines[0]])
            yield from paragraph(
                f"{brief}: {wording.hosts(group)}", self.width, " " * 7, first=f"{len(group.hosts):>5}  "
            )
        if rest := groups[len(listed) :]:
            yield Text(
                f"{sum(len(group.hosts) for group in rest):>5}  with other diagnoses (--verbose shows them)",
                "dim",
            )

    def _pipeline(self, pipeline: Pipeline, in_full: int) -> Iterator[Text]:
        yield from paragraph(pipeline.summary, self.width, style=_VERDICT_STYLES[pipeline.verdict])
        yield from paragraph(" · ".join(wording.facts(pipeline)), self.width)
        for note in pipeline.notes:
            yield from paragraph(note, self.width, style="yellow")
        yield Text()
        yield from stage_table(pipeline, self.width, self.verbose)
        for number, finding in enumerate(pipeline.findings, 1):
            full = self.verbose or number <= in_full
            yield from [Text()] if full or number == in_full + 1 else []
            yield from self._finding(pipeline, number, finding, full)
        yield Text()
        yield from self._footer(pipeline)

    def _finding(self, pipeline: Pipeline, number: int, finding: Finding, full: bool) -> Iterator[Text]:
        indent = " " * len(f"{number}. ")
        title = " · ".join(filter(None, [finding.rule, wording.gain(finding)]))
        yield from paragraph(title, self.width, indent, "bold", first=f"{number}. ")
        if not full:
            return
        stage = None if finding.stage is None else pipeline.stages[finding.stage]
        where = f"{stage.source}: " if stage and stage.source else ""
        yield from paragraph(f"{where}{finding.evidence} {finding.advice}", self.width, indent)
        yield from code_block(finding.code, indent + "    ")
        limit = f" Next limit: {finding.next_limit}." if finding.next_limit else ""
        yield from paragraph(f"Catch: {finding.catch}{limit}", self.width, indent, "dim")

    def _footer(self, pipeline: Pipeline) -> Iterator[Text]:
        if not pipeline.findings:
            yield from paragraph(wording.why_no_fix(pipeline), self.width)
        for rules, why in wording.undecided_rules(pipeline):
            yield from paragraph(f"Cannot tell ({rules}): {why}", self.width, "  ", "dim", "")
        counts = f"{pipeline.fast_calls:,} of {units.plural(pipeline.calls, 'call')} returned within 50 µs."
        if pipeline.verdict == "input_bound" and (pipeline.cores_needed or 0) > 1:
            counts += f" Keeping the model fed takes about {math.ceil(pipeline.cores_needed or 0)} cores."
        yield from paragraph(counts, self.width, style="dim")
