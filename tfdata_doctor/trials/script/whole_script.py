"""Search for a faster version of a script: diagnose it, patch it, check its data, and time its real loop."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tfdata_doctor.collect.script import Script
from tfdata_doctor.confinement.prepared_files import PreparedFiles
from tfdata_doctor.confinement.terms import Mechanism
from tfdata_doctor.errors import Refused, TfdataDoctorError
from tfdata_doctor.result import DataFault, Finding, Pipeline
from tfdata_doctor.rules.registry import all_rules
from tfdata_doctor.thresholds import SMALLEST_GAIN
from tfdata_doctor.trials.request import MENDING
from tfdata_doctor.trials.script import fingerprint, trial
from tfdata_doctor.trials.script.fingerprint import Evidence, Sample
from tfdata_doctor.trials.script.fix_result import FixResult, KeptPatch
from tfdata_doctor.trials.script.pace import TrialPace, Wanted, speedup
from tfdata_doctor.trials.script.sources import Sources
from tfdata_doctor.trials.search import Budget, Proposal, Rewrite, Search
from tfdata_doctor.trials.timing import MAX_ROUNDS

# The least seconds of the loop that a trial watches, by its purpose.
LEAST_S = {"diagnose": 6.0, "time": 4.0, "ceiling": 2.5, "check": 2.0}
_TRIAL_SHARE = 1 / 8  # of the time budget: the most that a trial spends in the loop
_HANGS_AFTER = 3  # times the longest trial so far, on top of that


@dataclass(eq=False)
class Version:
    sources: Sources
    finding: Finding | None = None  # whose patch made it from the version before
    evidence: Evidence | None = None  # on its data, against the version before
    awaited_step_s: float | None = None
    pace: TrialPace | None = None
    samples: list[Sample] | None = None


class _OutOfTime(Exception):
    pass


class WholeScript:
    clear_gain = 1.3  # Each run is several seconds of the real loop, and two differ by about 5%.

    def __init__(self, script: Script, budget: Budget, mechanism: Mechanism | None = None) -> None:
        self._script, self._budget, self._mechanism = script, budget, mechanism
        self._prepared = PreparedFiles()
        self._original = Version(Sources())
        self._seen = trial.Observation()  # the first diagnosis
        self._took_s: dict[trial.Purpose, float] = {}  # the longest trial so far
        self._ceiling: TrialPace | None = None
        self._has_fed = False
        self._remarks: list[str] = []
        self._mended: list[DataFault] = []

    def fixed(self, allow: frozenset[str]) -> tuple[FixResult, Sources]:
        search, interrupted = Search(self, self._original, allow, self._budget), False
        try:
            self._seen = self._first_diagnosis()
            while MENDING in allow and self._mend():
                pass
            search.run()
        except KeyboardInterrupt:
            interrupted = True
            self._remarks.append("The search was interrupted. What was being tried then is left out.")
        except _OutOfTime:
            self._remarks.append(f"The time budget of {self._budget.seconds:g} s ran out during a trial run.")
        except Refused as refusal:
            self._remarks.append(
                f"The search stopped, because a version that had run before failed: {refusal}."
            )
        best: Version = search.kept[-1].version if search.kept else self._original
        first, last = self._original.pace, best.pace
        if first and not first.epochs and not first.is_endless:
            self._remarks.append(
                "No second epoch ended within a trial run, so only steps were timed. A gain at an epoch's "
                "start or in validation was not measured; a larger --time-budget may reach it."
            )
        elif not first and self._seen.pace and self._seen.pace.is_mid_epoch:
            self._remarks.append(
                "The trial run stopped within the first epoch, so it saw no validation and no later epoch's "
                "start. A larger --time-budget may reach them, and `tfdata-doctor run` watches the whole job."
            )
        result = FixResult(
            speedup=speedup(first, last) if first and last else 1.0,
            ceiling_speedup=speedup(first, self._ceiling) if first and self._ceiling else None,
            timed=("epochs" if first.epochs and last.epochs else "steps") if first and last else None,
            loop=first.source if first else None,
            changes=tuple(_kept_patch(kept.version, kept.measured_speedup) for kept in search.kept),
            notes=tuple(dict.fromkeys([*search.notes, *self._remarks])),
            diff=best.sources.diff(),
            interrupted=interrupted,
            data_faults=self._seen.data_faults,
            mended=tuple(self._mended),
        )
        return result, best.sources

    def proposals(self, version: Version) -> list[Proposal] | str:
        if version is self._original:
            seen = self._seen
        elif self._room_above(version) < SMALLEST_GAIN:
            return "The job now runs about as fast as its model can, so there is nothing more to try."
        else:
            self._budget.report("Diagnosing the patched script")
            seen = self._run(version, "diagnose")
        found = [self._proposal(version, finding) for one in seen.pipelines for finding in _findings(one)]
        more = "" if version is self._original else "more "
        return found or f"There is nothing {more}to try. {seen.summary.rstrip('.')}."

    def rounds(self, before: Version, after: Version) -> Iterator[float]:
        first = self._pace(before)
        if after.finding and "cache" in after.finding.needs and not first.epochs:
            after.awaited_step_s = first.step_s / max(after.finding.predicted_speedup or 2, 1.3) ** 0.5
        yield speedup(first, self._pace(after))
        for _ in range(MAX_ROUNDS - 1):
            yield speedup(self._pace(before, afresh=True), self._pace(after, afresh=True))

    def has_time(self, *, to_try: bool) -> bool:
        timing_s = self._took_s.get("time", self._took_s.get("diagnose", 0.0))
        return timing_s + self._took_s.get("check" if to_try else "time", timing_s) < self._budget.left

    def _mend(self) -> bool:
        """Mend one fault in the data. The search for speed then starts from the mended script."""
        faults = self._seen.data_faults or ()
        for fault in (one for one in faults if one.patch):
            self._budget.report(f"Mending {fault.rule}")
            try:
                sources = self._original.sources.with_patch(fault.patch or "")
                seen = self._run(Version(sources), "diagnose")
                left = faults if seen.data_faults is None else seen.data_faults
                if not seen.pace or sum(one.rule == fault.rule for one in left) >= sum(
                    one.rule == fault.rule for one in faults
                ):
                    raise Refused("the fault was still there with it")
            except Refused as refusal:
                self._remarks.append(f"The patch for {fault.rule} was left out, because {refusal}.")
            else:
                self._original.sources, self._seen = sources, seen
                self._mended.append(fault)
                return True
        return False

    def _first_diagnosis(self) -> trial.Observation:
        self._budget.report("Diagnosing the script")
        try:
            seen = self._seen = self._outcome(self._original, "diagnose")
        except _OutOfTime:
            raise TfdataDoctorError(
                f"The time budget of {self._budget.seconds:g} s ran out before a training loop had been seen "
                "for long enough. Give a larger --time-budget."
            ) from None
        if seen.failure and not seen.pace:
            raise TfdataDoctorError(
                f"The script failed. {seen.obstacle or 'Check that it runs by itself.'} "
                f"Its last lines were:\n{seen.output}"
            )
        if not seen.pace:
            raise TfdataDoctorError(
                "The script ended without a loop that fix can time. That is Keras's fit, a Python loop over "
                "a tf.data dataset, or a tf.function that is called again and again with its iterator."
            )
        if seen.failure:
            self._remarks.append(
                f"In a trial run, the script failed after its loop had begun: {seen.failure}. "
                f"{seen.obstacle}".strip()
            )
        return seen

    def _proposal(self, version: Version, finding: Finding) -> Proposal:
        rewrite, where = None, f" at {finding.source}" if finding.source else ""
        if finding.patch:
            code = "\n".join(line for line in finding.patch.splitlines() if line.startswith(("+", "-")))
            apply = functools.partial(self._patched, version, finding)
            rewrite = Rewrite(f"apply {finding.rule}{where}", code, frozenset(finding.needs), apply)
        reason = f"the change{where} must be made by hand. {finding.advice}"
        return Proposal(finding.rule, finding.predicted_speedup, rewrite, reason)

    def _patched(self, version: Version, finding: Finding) -> Version:
        patched = Version(version.sources.with_patch(finding.patch or ""), finding)
        patched.awaited_step_s = version.awaited_step_s
        self._budget.report(f"Checking the data with {finding.rule}")
        again = functools.cache(lambda: self._run(version, "check").samples)
        before, after = self._samples(version), self._samples(patched)
        patched.evidence = fingerprint.compare(before, after, finding.needs, again)
        return patched

    def _samples(self, version: Version) -> list[Sample]:
        if version.samples is None:
            version.samples = self._run(version, "check").samples
        return version.samples

    def _pace(self, version: Version, *, afresh: bool = False) -> TrialPace:
        if version.pace is None or afresh:
            self._budget.report(
                f"Timing the script {f'with {version.finding.rule}' if version.finding else 'as it is'}"
            )
            pace = self._run(version, "time").pace
            if pace is None:
                raise Refused("the script ended before its loop could be timed")
            if not pace.reached:
                raise Refused(
                    "its gain would start once the cache is full, and the trial run did not get that far. "
                    "So it was not measured; a larger --time-budget may reach it"
                )
            version.pace = pace
        return version.pace

    def _room_above(self, version: Version) -> float:
        """What free input would still gain. The ceiling is measured once, when a first patch has won."""
        if not self._has_fed:
            self._has_fed = True
            self._budget.report("Timing the model on one batch, fed again and again")
            with contextlib.suppress(Refused):
                self._ceiling = self._run(self._original, "ceiling").pace
        return speedup(self._pace(version), self._ceiling) if self._ceiling else math.inf

    def _run(self, version: Version, purpose: trial.Purpose) -> trial.Observation:
        outcome = self._outcome(version, purpose)
        if outcome.failure and outcome.failure != self._seen.failure:
            raise Refused(f"the script failed with it ({outcome.failure})")
        return outcome

    def _outcome(self, version: Version, purpose: trial.Purpose) -> trial.Observation:
        seen, longest_s = self._seen.pace, max(_TRIAL_SHARE * self._budget.seconds, LEAST_S[purpose])
        epochs = 3 if purpose == "diagnose" else 2 if seen and seen.epochs else 0
        wanted = Wanted(LEAST_S[purpose], longest_s, epochs, version.awaited_step_s)
        order = trial.Assignment(
            self._script,
            purpose,
            version.sources.patched,
            wanted,
            seen.loops if seen else {},
            self._mechanism,
            self._prepared,
        )
        hangs_s = longest_s + _HANGS_AFTER * max(self._took_s.values()) if seen else math.inf
        start, limit = time.perf_counter(), min(hangs_s, self._budget.left)
        if (outcome := trial.run(order, limit)) is None:
            raise _OutOfTime if limit < hangs_s else Refused(f"the script hung with it, for {limit:.0f} s")
        self._took_s[purpose] = max(self._took_s.get(purpose, 0), time.perf_counter() - start)
        return outcome


def _findings(pipeline: Pipeline) -> Iterator[Finding]:
    """The plan's first step, the other findings, and the whole plan: its steps may gain only together."""
    not_about_speed = {rule.id for rule in all_rules() if not rule.about_speed}
    steps = [step for step in pipeline.plan.steps if step.patch] if pipeline.plan else []
    first = pipeline.plan.steps[:1] if pipeline.plan else ()
    found = {(one.rule, one.source, one.patch): one for one in (*first, *pipeline.findings)}
    yield from (one for one in found.values() if one.rule not in not_about_speed or one.predicted_speedup)
    if pipeline.plan and len(steps) > 1:
        yield replace(
            steps[0],
            rule=" + ".join(step.rule for step in steps),
            advice=" ".join(step.advice for step in steps),
            patch=pipeline.plan.patch,
            needs=tuple({need for step in steps for need in step.needs}),
            predicted_speedup=pipeline.plan.predicted_speedup,
        )


def _kept_patch(version: Version, gain: float) -> KeptPatch:
    finding, evidence = version.finding, version.evidence
    assert finding is not None
    assert evidence is not None
    return KeptPatch(
        finding.rule,
        finding.source,
        finding.advice,
        finding.predicted_speedup,
        gain,
        evidence.likeness.name.lower(),
        tuple(finding.needs),
        evidence.examples,
    )
