"""What the caller asks of an analysis."""

from typing import NamedTuple

from tfdata_doctor.rules.job import JobLoop


class Options(NamedTuple):
    cores: float | None = None
    ignore: frozenset[str] = frozenset()
    timeline_reach: int = 1  # steps shown on either side of the typical and the worst one
    loops: tuple[JobLoop, ...] = ()  # those of the job that ran during the trace
