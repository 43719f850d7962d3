"""What the caller asks of an analysis."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    cores: float | None = None
    ignore: frozenset[str] = frozenset()
    timeline_reach: int = 1  # steps shown on either side of the typical and the worst one
