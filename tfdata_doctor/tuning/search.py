"""Profile, change, measure, and keep or revert, until nothing is left to try or time is up."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import tensorflow as tf

from tfdata_doctor.collect.dataset_diagnosis import recorded
from tfdata_doctor.dataset import stages
from tfdata_doctor.dataset.stages import Dataset, Refused
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.report.terminal import tell
from tfdata_doctor.tfdata.measure import measure_pipelines
from tfdata_doctor.trace import load, runs
from tfdata_doctor.tuning import caching, names, rebuild, safety, timing, trials
from tfdata_doctor.tuning.outcome import Change, Tuning
from tfdata_doctor.tuning.proposals import Proposal, Proposer
from tfdata_doctor.tuning.request import Request
from tfdata_doctor.tuning.rewrites import Rewrite
from tfdata_doctor.units import percent, times

_PROFILE_S = 0.5
_PROFILE_STEPS = (8, 200)
_FILL_SHARE = 0.25  # of the time budget, for each cache
_ROUND_RUNS = 2
_CONFIRMING_ROUNDS = 3
_WORTH_RETRYING = 1.2

_Attempt = tuple[int | None, str]  # the key of the stage that a change edits, and its summary


@dataclass
class Search:
    request: Request
    progress: Callable[[float, str], None]  # told the share of the time that is spent, and what comes next

    _trials: trials.Trials = field(default_factory=trials.Trials)
    _changes: list[Change] = field(default_factory=list)
    _remarks: list[str] = field(default_factory=list)
    _untried: list[str] = field(default_factory=list)  # notes from the latest diagnosis
    _rejected: dict[_Attempt, str] = field(default_factory=dict)
    _changes_when_tried: dict[_Attempt, int] = field(default_factory=dict)
    _last_change_to: dict[int | None, int] = field(default_factory=dict)  # by stage key
    _run_s: float = 0.0  # what one timed run takes
    _step_s: float = 0.0

    def run(self) -> Tuning:
        self._deadline = time.perf_counter() + self.request.time_budget
        self._original = self._best = stages.unwrap(self.request.dataset)
        try:
            safety.check_can_be_tried(self._original, self.request.allow)
            if unchecked := ", ".join(dict.fromkeys(map(names.located, safety.unchecked(self._original)))):
                tell(
                    "note",
                    f"Trial runs will call {unchecked} many times. Any side effects there will be real.",
                )
            self._fill_caches()
            self._report("Timing the dataset as it is")
            self._step_s = self._time(self._original)
            while self._improve():
                pass
            speedup = self._confirm()
        except Refused as refusal:
            return Tuning(self.request.dataset, 1.0, (), (f"It was not run, because {refusal}.",))
        except tf.errors.OpError as error:
            raise TfdataDoctorError(
                f"Reading the dataset failed: {_cause(error)}. Check that `for element in dataset` works."
            ) from error
        dataset = rebuild.detach(self._best) if self._changes else self.request.dataset
        notes = dict.fromkeys([*self._untried, *self._rejected.values(), *self._remarks])
        return Tuning(dataset, speedup, tuple(self._changes), tuple(notes))

    def _report(self, doing: str) -> None:
        self.progress(1 - (self._deadline - time.perf_counter()) / (self.request.time_budget or 1), doing)

    def _fill_caches(self) -> None:
        """Training spends most of its epochs reading a cache, not filling it."""
        for stage in stages.walk(self._original, stages.is_sealed):
            if stages.kind(stage) != "cache" or trials.is_on_disk(stage):
                continue
            timed = (
                "the epochs after the first" if self._warm(stage) else "the first epoch, as it did not fill"
            )
            self._remarks.append(
                f"There is a cache after {names.call(stages.inputs(stage)[0])}: the timings are of {timed}."
            )

    def _warm(self, cache: Dataset) -> bool:
        length = stages.cardinality(cache)
        if stages.is_endless(cache) or caching.stops_short(self._original, cache) is not None:
            return False
        self._report("Filling a copy of the dataset's cache")
        filled = self._trials.fill(self._original, cache, self._fill_s, self.request.memory_budget)
        if not filled.complete and length == stages.UNKNOWN:
            return False
        self._trials.keep_warm(cache, filled)
        return True

    def _improve(self) -> bool:
        """Keep the first change that wins. False if none does."""
        if not self._has_time_to_try():
            return False
        pipeline = self._diagnose()
        proposer = Proposer(self._best, pipeline, self._trials, self._fill_s, self.request.memory_budget)
        # A cache hides the stages before it from later profiles, though the first epoch still runs them.
        proposals = sorted(proposer.proposals(), key=lambda proposal: proposal.rule == "cache")
        self._untried = [note for note in map(self._why_not, proposals) if note]
        if not proposals:
            waits = percent(pipeline.loop.wait_fraction)
            self._untried = [
                f"Nothing {'more ' * bool(self._changes)}to try. The loop waits {waits} of the time."
            ]
        for proposal in proposals:
            rewrite = proposal.rewrite
            if rewrite is None or rewrite.needs - self.request.allow or self._is_settled(proposal, rewrite):
                continue
            if not self._has_time_to_try():
                return False
            if self._try(proposal, rewrite):
                return True
        return False

    def _diagnose(self) -> Pipeline:
        self._report("Profiling")
        fewest, most = _PROFILE_STEPS
        steps = min(max(round(_PROFILE_S / self._step_s), fewest), most)
        trial = self._trials.copy(self._best)
        pipeline = self._profile(trial, steps)
        if pipeline.loop.steps < steps / 2 and not stages.is_endless(trial):
            # So short an epoch is served from the buffers that filled while the profiler started.
            pipeline = self._profile(trial.repeat(), steps)
        return pipeline

    def _profile(self, trial: Dataset, steps: int) -> Pipeline:
        with recorded(trial, steps, self.request.step_time) as folder:
            (files,) = runs.find_runs(folder, [])[0].hosts
            trace = load.read_trace(files.traces[0])
            pipelines = measure_pipelines(trace, load.read_context(files.context, []))
        if not pipelines:
            raise TfdataDoctorError(f"The dataset could not be profiled: {load.explain_no_pipeline(trace)}")
        return max(pipelines, key=lambda pipeline: pipeline.loop.steps)

    def _why_not(self, proposal: Proposal) -> str | None:
        predicted = proposal.predicted_speedup
        gain = f"would probably gain {times(predicted)}" if predicted else "may help"
        if proposal.rewrite is None:
            return f"{proposal.rule} {gain}, but {proposal.reason.rstrip('.')}."
        missing = " and ".join(f'"{name}"' for name in sorted(proposal.rewrite.needs - self.request.allow))
        return f"Allowing {missing} {gain}: {proposal.rewrite.summary}." if missing else None

    def _is_settled(self, proposal: Proposal, rewrite: Rewrite) -> bool:
        """A kept change is never made twice. One that lost may win once another limit is gone."""
        attempt = rewrite.edits, rewrite.summary
        if attempt not in self._rejected:
            return attempt in self._changes_when_tried
        is_new_profile = self._changes_when_tried[attempt] < len(self._changes)
        return not (is_new_profile and (proposal.predicted_speedup or 1) >= _WORTH_RETRYING)

    def _try(self, proposal: Proposal, rewrite: Rewrite) -> bool:
        self._report(f"Trying {proposal.rule}")
        attempt = rewrite.edits, rewrite.summary
        self._rejected.pop(attempt, None)
        self._changes_when_tried[attempt] = len(self._changes)
        try:
            candidate = rewrite.apply()
            _check_same_outside(self._original, candidate)
            ratios = self._compare(self._best, candidate)
        except Refused as refusal:
            self._rejected[attempt] = f"Could not {rewrite.summary}: {refusal}."
        except tf.errors.OpError as error:
            self._rejected[attempt] = f"Tried to {rewrite.summary}: it failed ({_cause(error)})."
        else:
            gain = timing.speedup(ratios)
            if timing.wins(ratios):
                self._keep(proposal, rewrite, gain)
                self._best, self._step_s = candidate, self._step_s / gain
            else:
                self._rejected[attempt] = f"Tried to {rewrite.summary}: {times(gain)}, no clear gain."
        self._trials.forget_all_but(self._original, self._best)
        return attempt not in self._rejected

    def _keep(self, proposal: Proposal, rewrite: Rewrite, gain: float) -> None:
        # A later change to the same call has the earlier one's arguments in it.
        earlier = self._last_change_to.get(rewrite.edits)
        summary = (
            f"{rewrite.summary}, in place of the call in change {earlier}" if earlier else rewrite.summary
        )
        self._changes.append(Change(proposal.rule, summary, rewrite.code, proposal.predicted_speedup, gain))
        if f"({names.UNKNOWN}" in rewrite.code:
            self._remarks.append(
                f"Your own call was not found, so write its arguments in place of `{names.UNKNOWN}`."
            )
        if rewrite.edits is not None:
            self._last_change_to[rewrite.edits] = len(self._changes)

    def _compare(self, before: Dataset, after: Dataset) -> list[float]:
        found: list[float] = []
        for ratio in timing.ratios(lambda: self._time(before), lambda: self._time(after)):
            found.append(ratio)
            if timing.wins(found) or timing.loses(found) or (len(found) > 1 and not self._has_time(1)):
                break
        return found

    def _confirm(self) -> float:
        """Time the result afresh: the runs that chose it flatter it, and gains need not multiply."""
        if not self._changes:
            return 1.0
        self._report("Timing the result against the original")
        found: list[float] = []
        for ratio in timing.ratios(lambda: self._time(self._original), lambda: self._time(self._best)):
            found.append(ratio)
            if len(found) == _CONFIRMING_ROUNDS or not self._has_time(1):
                break
        speedup = timing.speedup(found)
        if speedup > 1:
            return speedup
        self._remarks.append(f"The changes won at first, but gave {times(speedup)} when timed again.")
        self._changes.clear()
        return 1.0

    def _time(self, dataset: Dataset) -> float:
        start = time.perf_counter()
        seconds = timing.seconds_per_step(self._trials.copy(dataset), self.request.step_time)
        took = time.perf_counter() - start
        self._run_s = (self._run_s + took) / 2 if self._run_s else took
        return seconds

    def _has_time_to_try(self) -> bool:
        # Two rounds to decide, one to confirm, and one to spare for the profile or a cache.
        if self._has_time(4):
            return True
        self._remarks.append(
            f"The time budget of {self.request.time_budget:g} s ran out; more may find more."
        )
        return False

    def _has_time(self, rounds: int) -> bool:
        return time.perf_counter() + (rounds + 0.5) * _ROUND_RUNS * self._run_s < self._deadline

    @property
    def _fill_s(self) -> float:
        return min(_FILL_SHARE * self.request.time_budget, (self._deadline - time.perf_counter()) / 2)


def _check_same_outside(original: Dataset, candidate: Dataset) -> None:
    if candidate.element_spec != original.element_spec:
        raise Refused("the element spec would change")
    if stages.cardinality(candidate) != stages.cardinality(original):
        raise Refused("the cardinality would change")


def _cause(error: tf.errors.OpError) -> str:
    """TensorFlow wraps the cause in the names of nodes and ops, and sometimes a Python traceback."""
    lines = [line.strip() for line in str(error.message).splitlines() if line.strip()]
    first = lines[0] if lines else type(error).__name__
    return first.split("}} ")[-1].split(" [Op:")[0].rstrip(".")
