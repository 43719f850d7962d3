"""Lay the branches of a wide fork end to end in time, so that a thousand of them are worked out as one."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.branches import MANY_BRANCHES
from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.pipeline.stage import Stage


class Lanes(NamedTuple):
    """One branch that stands for many of one shape. Each has a stretch of time, `period` long, to itself."""

    top: Stage
    originals: dict[Stage, list[Stage]]  # of each of its stages, lane by lane
    period: int

    @property
    def spans(self) -> Spans:
        starts = np.arange(len(self.originals[self.top])) * self.period
        return Spans(starts, starts + self.period - 1)


def lanes_of(fork: Stage, period: int, is_plain: Callable[[Stage], bool]) -> list[Lanes]:
    """Only branches in which every stage `is_plain` get a lane."""
    shapes: dict[object, list[Stage]] = defaultdict(list)
    for top in fork.inputs if len(fork.inputs) >= MANY_BRANCHES else ():
        if all(map(is_plain, branch := list(top.walk()))):
            shapes[tuple(map(_shape, branch))].append(top)
    found = []
    for tops in (tops for tops in shapes.values() if len(tops) >= MANY_BRANCHES):
        originals: dict[Stage, list[Stage]] = {}
        found.append(Lanes(_end_to_end(tops, period, originals), originals, period))
    return found


def _shape(stage: Stage) -> object:
    return stage.role, stage.asynchronous, stage.parallelism, len(stage.inputs), not stage.function.calls


def _end_to_end(alike: list[Stage], period: int, originals: dict[Stage, list[Stage]]) -> Stage:
    def shifted(parts: list[Spans]) -> Spans:
        spans, shift = Spans.joined(parts), (np.arange(len(parts)) * period).repeat(list(map(len, parts)))
        return Spans(spans.start + shift, spans.end + shift)

    inputs = zip(*(stage.inputs for stage in alike), strict=True)
    whole = replace(
        alike[0],
        parent=None,
        inputs=[_end_to_end(list(children), period, originals) for children in inputs],
        spans=shifted([stage.spans for stage in alike]),
        function=alike[0].function._replace(calls=shifted([stage.function.calls for stage in alike])),
    )
    originals[whole] = alike
    return whole
