"""Diagnose, change, measure, and keep or drop, until nothing is left to try or time is up."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tfdata_doctor.errors import Refused
from tfdata_doctor.trials import timing
from tfdata_doctor.units import times

_WORTH_RETRYING = 1.2
_USUAL_ROUNDS = 3

Version = Any  # a dataset


@dataclass(frozen=True)
class Rewrite:
    summary: str  # completes "tried to …"
    code: str
    needs: frozenset[str]  # what `allow` must name
    apply: Callable[[], Version]  # may run the user's code, and may raise Refused
    call: str | None = None  # the key of the call that the code replaces


@dataclass(frozen=True)
class Proposal:
    rule: str
    predicted_speedup: float | None
    rewrite: Rewrite | None  # None: it cannot be applied, for `reason`
    reason: str = ""


class KeptChange(NamedTuple):
    proposal: Proposal
    rewrite: Rewrite
    version: Version
    measured_speedup: float


@dataclass
class Budget:
    seconds: float
    progress: Callable[[float, str], None]  # told the share that is spent, and what comes next
    _start: float = field(default_factory=time.perf_counter)

    @property
    def left(self) -> float:
        return self._start + self.seconds - time.perf_counter()

    def report(self, doing: str) -> None:
        self.progress(1 - self.left / (self.seconds or 1), doing)


class Subject(Protocol):
    """What is being made faster."""

    def proposals(self, version: Version) -> list[Proposal] | str:
        """Best first, or a sentence on why there is nothing to try."""

    def rounds(self, before: Version, after: Version) -> Iterator[float]:
        """The speed-up in one round after another. Raises Refused if `after` fails."""

    def has_time(self, *, to_try: bool) -> bool:
        """For a whole new attempt, or else for one more round."""


class Search:
    def __init__(self, subject: Subject, original: Version, allow: frozenset[str], budget: Budget) -> None:
        self.best, self.kept = original, list[KeptChange]()
        self._subject, self._allow, self._budget = subject, allow, budget
        self._untried: list[str] = []  # notes from the latest diagnosis
        self._rejected: dict[object, str] = {}
        self._kept_when_tried: dict[object, int] = {}

    @property
    def notes(self) -> list[str]:
        """What was not done, and why."""
        return [*self._untried, *self._rejected.values()]

    def run(self) -> None:
        while self._improve():
            self._untried = []

    def _improve(self) -> bool:
        """Keep the first change that wins. False if none does."""
        if not self._has_time_to_try():
            return False
        proposals = self._subject.proposals(self.best)
        if isinstance(proposals, str):
            self._untried = [proposals]
            return False
        self._untried = [note for note in map(self._why_not, proposals) if note]
        for proposal in proposals:
            rewrite = proposal.rewrite
            if rewrite is None or rewrite.needs - self._allow or self._is_settled(proposal, rewrite):
                continue
            if not self._has_time_to_try():
                return False
            if self._try(proposal, rewrite):
                return True
        return False

    def _why_not(self, proposal: Proposal) -> str | None:
        predicted = proposal.predicted_speedup
        gain = f"would probably gain {times(predicted)}" if predicted else "may help"
        if proposal.rewrite is None:
            return f"{proposal.rule} {gain}, but {proposal.reason.rstrip('.')}."
        missing = " and ".join(f'"{name}"' for name in sorted(proposal.rewrite.needs - self._allow))
        return f"Allowing {missing} {gain}: {proposal.rewrite.summary}." if missing else None

    def _is_settled(self, proposal: Proposal, rewrite: Rewrite) -> bool:
        """A kept change is never made twice. One that lost may win once another limit is gone."""
        attempt = _attempt(rewrite)
        if attempt not in self._rejected:
            return attempt in self._kept_when_tried
        is_new_profile = self._kept_when_tried[attempt] < len(self.kept)
        return not (is_new_profile and (proposal.predicted_speedup or 1) >= _WORTH_RETRYING)

    def _try(self, proposal: Proposal, rewrite: Rewrite) -> bool:
        self._budget.report(f"Trying {proposal.rule}")
        attempt, found = _attempt(rewrite), []
        self._rejected.pop(attempt, None)
        self._kept_when_tried[attempt] = len(self.kept)
        try:
            candidate = rewrite.apply()
            for ratio in self._subject.rounds(self.best, candidate):
                found.append(ratio)
                if wins := timing.wins(found):
                    self.best = candidate
                    self.kept.append(KeptChange(proposal, rewrite, candidate, timing.speedup(found)))
                    return True
                if wins is False or not self._has_time_after(len(found)):
                    break
        except Refused as refusal:
            self._rejected[attempt] = f"Could not {rewrite.summary}: {refusal}."
        else:
            gain = times(timing.speedup(found))
            self._rejected[attempt] = f"Tried to {rewrite.summary}: {gain}, no clear gain."
        return False

    def _has_time_after(self, rounds: int) -> bool:
        """A close call must leave time for the other changes."""
        is_late = rounds >= _USUAL_ROUNDS and self._budget.left < self._budget.seconds / 3
        return rounds == 1 or (not is_late and self._subject.has_time(to_try=False))

    def _has_time_to_try(self) -> bool:
        if self._subject.has_time(to_try=True):
            return True
        self._untried.append(f"The time budget of {self._budget.seconds:g} s ran out; more may find more.")
        return False


def _attempt(rewrite: Rewrite) -> object:
    return rewrite.call, rewrite.summary, rewrite.code
