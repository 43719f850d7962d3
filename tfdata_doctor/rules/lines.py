"""The lines of a stage's function, and their shares of its time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tfdata_doctor.context import CallSite, FunctionLine
from tfdata_doctor.ops import MAPPING_CALLS
from tfdata_doctor.pipeline.stage import Stage


def lines_of(stage: Stage) -> tuple[FunctionLine, ...]:
    site = stage.site(*MAPPING_CALLS)
    return site.lines if site else ()


def site_at(stage: Stage, place: str) -> CallSite | None:
    """To point a finding at a `file:line` inside the stage's function."""
    path, _, number = place.rpartition(":")
    return (site := stage.site()) and replace(site, file=path, line=int(number))


def share_of(stage: Stage, some: Sequence[FunctionLine]) -> float:
    """A trace gives the time by type of op. Lines with the same type get equal parts of it."""
    users = Counter(op for line in lines_of(stage) for op in line.ops)
    return min(sum(stage.op_share(op) / max(users[op], 1) for line in some for op in line.ops), 1.0)
