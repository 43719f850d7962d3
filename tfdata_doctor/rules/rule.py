"""What a rule is, what it is given, and what it may answer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tfdata_doctor import units
from tfdata_doctor.fixes.fix import Fix
from tfdata_doctor.model.forecast import USUAL_SPREAD, Forecast
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.job import JobLoop

SUSPECT_SHARE = 0.1  # of the wait
MOST_SUSPECTS = 6
CAPTURE_LONGER = "Capture more steps."
USE_THE_COLLECTOR = "Capture with `tfdata-doctor run train.py`, which records it."


class Advice(NamedTuple):
    stage: Stage | None
    evidence: str
    advice: str
    fix: Fix
    conditions: tuple[str, ...] = ()  # besides the fix's own; each completes "if …"
    catch: str | None = None  # instead of the rule's usual one
    spread: float = USUAL_SPREAD
    upper_bound: bool = False  # the fix's effect is the most that it could gain, so it only ranks the advice
    last_resort: bool = False  # needs more hardware


class CannotTell(NamedTuple):
    reason: str
    remedy: str


Answer = Advice | CannotTell


class Case(NamedTuple):
    pipeline: Pipeline
    forecast: Forecast
    job: JobLoop | None = None  # unknown in a bare profile

    def suspects(self, *roles: Role) -> list[Stage]:
        """Stages that hold a fair share of the wait, or that would as soon as the bottleneck is gone."""
        alike = defaultdict(list)
        for stage in self.pipeline.with_role(*(roles or Role)):
            alike[stage.twin_of or stage].append(stage)
        shares = {
            max(twins, key=lambda s: s.wait_ns): sum(s.wait_share for s in twins) for twins in alike.values()
        }
        nearly_a_step = 0.7 * self.pipeline.loop.step_ns
        found = (
            s
            for s, share in shares.items()
            if share >= SUSPECT_SHARE or s.cost.own_ns / (s.parallelism or 1) > nearly_a_step
        )
        return sorted(found, key=lambda stage: -shares[stage])[:MOST_SUSPECTS]

    @property
    def cores(self) -> int:
        """Assumed, if the trace does not say; then no prediction that depends on it is published."""
        return math.ceil(self.forecast.base.cores)

    @property
    def thread_pool(self) -> int:
        return math.ceil(self.forecast.base.thread_pool)

    def cost_of(self, stage: Stage) -> str:
        return f"{units.nanoseconds(stage.cost.own_ns)} of work per step"


class Rule(NamedTuple):
    id: str
    summary: str
    when: str
    why: str
    example: str
    instead: str
    catch: str
    check: Callable[[Case], Iterable[Answer]]  # yields nothing when the pipeline is clean
    about_speed: bool = True
