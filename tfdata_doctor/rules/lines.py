"""Share a map's time out among the lines of its function."""

from collections import Counter
from collections.abc import Sequence

from tfdata_doctor.context import FunctionLine
from tfdata_doctor.pipeline.stage import Stage


def lines_of(stage: Stage) -> tuple[FunctionLine, ...]:
    site = stage.site("map")
    return site.lines if site else ()


def share_of(stage: Stage, some: Sequence[FunctionLine]) -> float:
    """A trace gives the time by type of op. Lines with the same type get equal parts of it."""
    users = Counter(op for line in lines_of(stage) for op in line.ops)
    return min(sum(stage.op_share(op) / max(users[op], 1) for line in some for op in line.ops), 1.0)
