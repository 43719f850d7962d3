"""The frozen result of a comparison. It is also the comparison's JSON format."""

from dataclasses import dataclass
from typing import Any, Literal

from tfdata_doctor.records import to_json
from tfdata_doctor.result import SCHEMA_VERSION, Series, Times, Verdict

Outcome = Literal["faster", "slower", "within_noise", "too_few_steps"]


@dataclass(frozen=True)
class Side:
    """One pipeline, before or after."""

    run: str
    host: str
    verdict: Verdict
    bottleneck: str | None
    steps: int
    step_ms: float  # in the steady state
    wait_ms: float  # per step, in the steady state
    startup_ms: float
    series: Series


@dataclass(frozen=True)
class StageCost:
    """Of one stage, or of the several that are one stage on the other side."""

    label: str
    own_ms_per_step: float
    wait_ms_per_step: float
    parallelism: int | None


@dataclass(frozen=True)
class StageChange:
    before: StageCost | None  # None: the stage is new
    after: StageCost | None  # None: it is gone, or did not run


@dataclass(frozen=True)
class FindingChange:
    rule: str
    stage: str | None
    status: Literal["resolved", "remains", "new"]
    predicted_speedup: float | None  # as predicted before; for a new finding, after
    achieved_speedup: float | None  # if resolved: what all the changes gained together


@dataclass(frozen=True)
class PipelineChange:
    name: str
    verdict: Outcome
    speedup: float  # a steady step's time before, over its time after; below 1 is slower
    speedup_range: tuple[float, float] | None  # as far as noise may have moved it
    before: Side
    after: Side
    stages: tuple[StageChange, ...]  # from the sources to the consumer
    findings: tuple[FindingChange, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class JobSide:
    """One whole job, before or after."""

    run: str
    verdict: Verdict
    epochs: int  # how many it had begun
    input_wait_fraction: float
    seconds: float  # of recurring time, for one epoch or step
    times: Times  # the parts of `seconds`


@dataclass(frozen=True)
class JobChange:
    """What changed in a job's recurring time."""

    verdict: Outcome
    speedup: float  # below 1 is slower
    speedup_range: tuple[float, float] | None  # as far as noise may have moved it
    unit: Literal["epoch", "step"]  # a step if either job never ended an epoch
    before: JobSide
    after: JobSide


@dataclass(frozen=True, repr=False)
class Changes:
    """What changed between two results."""

    before: str  # the first side's path
    after: str  # the second side's path
    pipelines: tuple[PipelineChange, ...]  # the one that cost the most waiting before comes first
    warnings: tuple[str, ...]
    job: JobChange | None = None  # if both sides have a ledger

    def to_dict(self) -> dict[str, Any]:
        """The comparison as JSON."""
        return {"schema_version": SCHEMA_VERSION, **to_json(self)}
