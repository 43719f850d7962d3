"""Search for a faster form of a live dataset, with a pause in place of the model."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import fields, replace

import tensorflow as tf

from tfdata_doctor.calls import passes
from tfdata_doctor.calls.live import reading, rebuild, stages
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.collect.dataset_diagnosis import recorded
from tfdata_doctor.context import CallSite, Context
from tfdata_doctor.errors import Refused, TfdataDoctorError
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.terminal import tell
from tfdata_doctor.tfdata.measure import measure_pipelines
from tfdata_doctor.trace import load, runs
from tfdata_doctor.trials import side_effects, stand_ins, timing
from tfdata_doctor.trials.outcome import Change, Tuning
from tfdata_doctor.trials.proposals import Proposer
from tfdata_doctor.trials.request import Request
from tfdata_doctor.trials.search import Budget, KeptChange, Proposal, Search
from tfdata_doctor.units import percent, times

_PROFILE_S = 0.5
_PROFILE_STEPS = (8, 200)
_FILL_SHARE = 0.25  # of the time budget, for each cache
_CONFIRMING_ROUNDS = 3
_TRACED = [field.name for field in fields(CallSite) if field.name != "on_batches"]


class LiveDataset:
    def __init__(self, request: Request, budget: Budget) -> None:
        self._request, self._budget = request, budget
        self._original = stages.unwrap(request.dataset)
        self._live = reading.graph_of(self._original)
        self._trials = stand_ins.Trials()
        self._remarks: list[str] = []
        self._run_s = 0.0  # what one timed run takes
        self._step_s: dict[int, float] = {}  # by stage key

    def tuned(self) -> Tuning:
        given, search = self._request.dataset, Search(self, self._original, self._request.allow, self._budget)
        try:
            side_effects.check_can_be_tried(self._live, self._request.allow)
            if unchecked := ", ".join(
                dict.fromkeys(one.located for one in side_effects.unchecked(self._live))
            ):
                tell("note", f"Trial runs will call {unchecked} many times. Any side effects there are real.")
            self._fill_caches()
            self._budget.report("Timing the dataset as it is")
            self._time(self._original)
            search.run()
            speedup = self._confirm(search.best) if search.kept else 1.0
        except Refused as refusal:
            return Tuning(given, 1.0, (), (f"It was not run, because {refusal}.",))
        except tf.errors.OpError as error:
            raise TfdataDoctorError(
                f"Reading the dataset failed: {_cause(error)}. Check that `for element in dataset` works."
            ) from error
        changes = tuple(_changes(search.kept)) if speedup > 1 else ()
        if any(f"({reading.UNKNOWN}" in change.code for change in changes):
            self._remarks.append(
                f"Your own call was not found: write its arguments in place of {reading.UNKNOWN}"
            )
        notes = tuple(dict.fromkeys([*search.notes, *self._remarks]))
        return Tuning(rebuild.detach(search.best) if changes else given, max(speedup, 1.0), changes, notes)

    def proposals(self, version: Dataset) -> list[Proposal] | str:
        self._budget.report("Profiling")
        self._trials.forget_all_but(self._original, version)
        fewest, most = _PROFILE_STEPS
        step_s = self._step_s.get(stages.key(version), _PROFILE_S)
        steps, trial = min(max(round(_PROFILE_S / step_s), fewest), most), self._trials.copy(version)
        live = reading.graph_of(version)
        pipeline = self._profile(trial, steps, live)
        if pipeline.loop.steps < steps / 2 and not live.graph.is_endless(live.root):
            # So short an epoch is served from the buffers that filled while the profiler started.
            pipeline = self._profile(trial.repeat(), steps, live)
        proposer = Proposer(live, self._trials, self._fill_s, self._request.memory_budget)
        # A cache hides the stages before it from later profiles, though the first epoch still runs them.
        found = sorted(
            proposer.proposals(pipeline), key=lambda one: bool(one.rewrite and "cache" in one.rewrite.needs)
        )
        return [self._checking(proposal, version) for proposal in found] or (
            f"There is nothing {'more ' * (version is not self._original)}to try."
            f" The loop waits for data {percent(pipeline.loop.wait_fraction)} of the time."
        )

    def rounds(self, before: Dataset, after: Dataset) -> Iterator[float]:
        with _failures_refused():
            yield from timing.ratios(lambda: self._time(before), lambda: self._time(after))

    def has_time(self, *, to_try: bool) -> bool:
        # An attempt has two rounds to decide, one to confirm, and one to spare for the profile or a cache.
        return ((4 if to_try else 1) + 0.5) * 2 * self._run_s < self._budget.left

    def _checking(self, proposal: Proposal, version: Dataset) -> Proposal:
        if (rewrite := proposal.rewrite) is None:
            return proposal
        return replace(
            proposal, rewrite=replace(rewrite, apply=functools.partial(self._made, rewrite.apply, version))
        )

    def _made(self, apply: Callable[[], Dataset], version: Dataset) -> Dataset:
        self._trials.forget_all_but(self._original, version)
        with _failures_refused():
            candidate = apply()
        if candidate.element_spec != self._original.element_spec:
            raise Refused("the element spec would change")
        if stages.cardinality(candidate) != stages.cardinality(self._original):
            raise Refused("the cardinality would change")
        return candidate

    def _fill_caches(self) -> None:
        """Training spends most of its epochs reading a cache, not filling it."""
        graph = self._live.graph
        for stage in stages.walk(self._original, stages.is_sealed):
            if stages.kind(stage) == "cache" and not stand_ins.is_on_disk(stage):
                call = graph.calls[reading.label(stage)]
                is_warm = (
                    not graph.is_endless(call)
                    and passes.is_read_to_its_end(graph, call)
                    and self._warm(stage)
                )
                timed = "the epochs after the first" if is_warm else "the first epoch, as it did not fill"
                self._remarks.append(
                    f"There is a cache after {graph.before(call).name}: the timings are of {timed}."
                )

    def _warm(self, cache: Dataset) -> bool:
        self._budget.report("Filling a copy of the dataset's cache")
        filled = self._trials.fill(self._original, cache, self._fill_s, self._request.memory_budget)
        if not filled.complete and stages.cardinality(cache) == stages.UNKNOWN:
            return False
        self._trials.keep_warm(cache, filled)
        return True

    def _profile(self, trial: Dataset, steps: int, live: reading.LiveGraph) -> Pipeline:
        with recorded(trial, steps, self._request.step_time) as folder:
            (files,) = runs.find_runs(folder, [])[0].hosts
            trace = load.read_trace(files.traces[0])
            # No function has been tried on a batch yet.
            sites = tuple(CallSite(**{name: vars(call)[name] for name in _TRACED}) for call in live.graph)
            context = load.read_context(files.context, []) or Context()
            python = {site.label: site.python for site in context.sites}
            sites = tuple(replace(site, python=python.get(site.label)) for site in sites)
            pipelines = measure_pipelines(trace, replace(context, sites=sites, files=()))
        if not pipelines:
            raise TfdataDoctorError(f"The dataset could not be profiled: {load.explain_no_pipeline(trace)}")
        return max(pipelines, key=lambda pipeline: pipeline.loop.steps)

    def _confirm(self, best: Dataset) -> float:
        """Time the result afresh: the runs that chose it flatter it, and gains need not multiply."""
        self._budget.report("Timing the result against the original")
        found: list[float] = []
        for ratio in timing.ratios(lambda: self._time(self._original), lambda: self._time(best)):
            found.append(ratio)
            if len(found) == _CONFIRMING_ROUNDS or not self.has_time(to_try=False):
                break
        if (speedup := timing.speedup(found)) <= 1:
            self._remarks.append(f"The changes won at first, but gave {times(speedup)} when timed again.")
        return speedup

    def _time(self, dataset: Dataset) -> float:
        start = time.perf_counter()
        seconds = timing.seconds_per_step(self._trials.copy(dataset), self._request.step_time)
        took = time.perf_counter() - start
        self._run_s = (self._run_s + took) / 2 if self._run_s else took
        self._step_s[stages.key(dataset)] = min(seconds, self._step_s.get(stages.key(dataset), seconds))
        return seconds

    @property
    def _fill_s(self) -> float:
        return min(_FILL_SHARE * self._budget.seconds, self._budget.left / 2)


def _changes(kept: list[KeptChange]) -> Iterator[Change]:
    last_change_to: dict[str | None, int] = {}
    for number, (proposal, rewrite, _, gain) in enumerate(kept, 1):
        summary = rewrite.summary
        if rewrite.call in last_change_to:  # This call has the earlier one's arguments in it.
            summary += f", in place of the call in change {last_change_to[rewrite.call]}"
        if rewrite.call is not None:
            last_change_to[rewrite.call] = number
        yield Change(proposal.rule, summary, rewrite.code, proposal.predicted_speedup, gain)


@contextlib.contextmanager
def _failures_refused() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise Refused(f"it failed ({_cause(error)})") from error


def _cause(error: tf.errors.OpError) -> str:
    """TensorFlow wraps the cause in the names of nodes and ops, and sometimes a Python traceback."""
    lines = [line.strip() for line in str(error.message).splitlines() if line.strip()]
    first = lines[0] if lines else type(error).__name__
    return first.split("}} ")[-1].split(" [Op:")[0].rstrip(".")
