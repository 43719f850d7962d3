"""The checks that let a CI job fail on a slow or faulty input pipeline."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from tfdata_doctor.cli import EXIT_GATE_TRIPPED
from tfdata_doctor.terminal import tell

if TYPE_CHECKING:
    from tfdata_doctor.comparison import Comparison
    from tfdata_doctor.comparison.changes import JobChange, PipelineChange
    from tfdata_doctor.result import Pipeline, Result


class Percent(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "percent"

    def __init__(self, most: float = math.inf) -> None:
        self._most = most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            percent = float(str(value).removesuffix("%"))
        except ValueError:
            percent = math.nan
        if not (0 <= percent <= self._most and math.isfinite(percent)):
            bounds = f"from 0 to {self._most:g}" if math.isfinite(self._most) else "of 0 or more"
            self.fail(f"{value!r} is not a percentage {bounds}, such as 10.", param, ctx)
        return percent


def exit_if_tripped(failures: Iterable[str]) -> None:
    messages = list(failures)
    for message in messages:
        tell("failed", message)
    if messages:
        sys.exit(EXIT_GATE_TRIPPED)


def data_faults(result: Result) -> Iterator[str]:
    if result.data_faults is None:
        tell(
            "warning",
            "The data was not checked. That needs `tfdata-doctor run`, and a tf.data dataset.",
        )
    for fault in result.data_faults or ():
        yield f"--fail-on-data-fault: {fault.rule} at {fault.source}. {fault.effect}"


def waiting(result: Result, on_input_bound: bool, max_wait: float | None) -> Iterator[str]:
    """Every pipeline that training waits for is judged, on every host."""
    if not on_input_bound and max_wait is None:
        return
    judged = [pipeline for pipeline in result.pipelines if not pipeline.background]
    if not any(pipeline.verdict != "inconclusive" for pipeline in judged):
        tell("warning", "The gate has too little to judge by. Capture 20 or more steps of the training loop.")
    lost: dict[tuple[str, str], float] = defaultdict(float)
    for one in judged:
        lost[one.run, one.host] += one.job_wait_fraction or 0

    def share(one: Pipeline) -> float:
        """In a job, it is what all the pipelines of its host lose together."""
        return one.input_wait_fraction if one.job_wait_fraction is None else lost[one.run, one.host]

    if on_input_bound and (bound := [one for one in judged if one.verdict == "input_bound"]):
        yield f"--fail-on-input-bound: {_loss(worst := max(bound, key=share), share(worst), result)}."
    if max_wait is not None and judged and share(worst := max(judged, key=share)) > max_wait / 100:
        yield f"--max-wait {max_wait:g}: {_loss(worst, share(worst), result)}."


def _loss(worst: Pipeline, share: float, result: Result) -> str:
    if worst.job_wait_fraction is not None:
        where = f" on {worst.host} in {worst.run}" if len(result.host_groups) > 1 else ""
        return f"{share:.1%} of the job is lost waiting for data{where}"
    where = f" at {worst.name} on {worst.host} in {worst.run}" if len(result.pipelines) > 1 else ""
    return f"training waits for data {share:.1%} of the time{where}"


def regression(comparison: Comparison, limit: float | None) -> Iterator[str]:
    """Noise excuses a longer step only if it could be measured."""
    if limit is None:
        return
    several = len(comparison.pipelines) > 1
    changes: list[tuple[str, JobChange | PipelineChange]] = [
        (f"a step of {change.name}" if several else "a step", change) for change in comparison.pipelines
    ]
    if job := comparison.job:
        changes = [("an epoch" if job.unit == "epoch" else "a step", job)]
    for what, change in changes:
        longer = 1 / change.speedup - 1
        if longer <= limit / 100:
            continue
        message = f"--fail-on-regression {limit:g}: {what} takes {longer:.1%} longer"
        if change.verdict == "within_noise":
            tell("warning", f"{message}, but that is within noise, so it passes. Capture more steps.")
        else:
            yield f"{message}."
