"""Turn the fixes of a diagnosis into changes to a live dataset."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from tfdata_doctor import machine
from tfdata_doctor.calls.live import stages
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused
from tfdata_doctor.fixes.batches import Vectorize
from tfdata_doctor.fixes.caches import AddCache
from tfdata_doctor.fixes.threads import AddPrefetch, Parallelize, ReadAtOnce, RunCopies, Unorder
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.ops import AUTOTUNE
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules import engine
from tfdata_doctor.rules.rule import Advice, Case
from tfdata_doctor.trials import caching, copying, names, rewrites, stand_ins, vectorizing
from tfdata_doctor.trials.search import Proposal, Rewrite

_OPENS_INPUTS = ("interleave", "flat_map")
# A trial copy has smaller shuffle buffers, so these findings need not hold for the dataset itself.
_ABOUT_BUFFERS = ("shuffle-fill", "reduce-memory")


@dataclass(frozen=True)
class Proposer:
    """Proposes changes to `root`, a trial copy of which `pipeline` measures."""

    root: Dataset
    pipeline: Pipeline
    trials: stand_ins.Trials
    fill_seconds: float
    memory_bytes: int

    def proposals(self) -> Iterator[Proposal]:
        """Best first. A fix may give several: a safe form of its change, then a bolder one."""
        candidates, _ = engine.ranked(Case(self.pipeline, Forecast(self.pipeline)), _ABOUT_BUFFERS)
        for candidate in candidates:
            rule, prediction = candidate.rule.id, candidate.prediction
            predicted = round(prediction.speedup, 2) if prediction and candidate.is_predicted else None
            for make in self._makers(candidate.advice):
                try:
                    rewrite = make()
                    # The safe form may be narrower than the one that the prediction is for.
                    yield Proposal(rule, predicted and min(predicted, rewrite.most_gain), rewrite)
                except Refused as refusal:
                    yield Proposal(rule, predicted, None, str(refusal))

    def _makers(self, advice: Advice) -> list[Callable[[], Rewrite]]:
        root, live = self.root, self._live
        match advice.fix:
            case AddPrefetch():
                # With one, the finding is about the repeat that a short epoch is profiled under.
                return [] if _ends_with_prefetch(root) else [lambda: rewrites.final_prefetch(root)]
            case AddCache(stage):
                return [lambda: self._cache(stage)]
            case Vectorize(stage) as batches:
                return [lambda: vectorizing.vectorize(root, live(stage, "map"), batches.size, self.trials)]
            case RunCopies(stage, copies):
                return [lambda: copying.outer_parallelism(root, self._owners(stage)[-1], copies)]
            case Unorder(stage):
                return [lambda: self._unordered(live(stage, "map", "interleave"))]
            case Parallelize(stage) as wider if stage.role is Role.BATCH:
                return [lambda: rewrites.parallel_batch(root, live(stage, "batch"), wider.calls)]
            case Parallelize(stage, width, pool) | ReadAtOnce(stage, _, width, pool) as wider:
                if isinstance(wider, Parallelize) and not stage.per_file:
                    return [lambda: self._more_calls(live(stage, "map"), wider.calls, pool)]
                return self._more_reads(stage, width, pool)
        return [lambda: _refuse(f"tune cannot apply it. {advice.advice}")]

    def _owners(self, measured: Stage) -> list[Dataset]:
        """The stages of `root` behind one in the trace. What a function builds belongs to its interleave."""
        out_of_reach = lambda stage: stages.is_sealed(stage) or stages.kind(stage) == "copies"  # noqa: E731
        by_key = {stages.key(stage): stage for stage in stages.walk(self.root, out_of_reach)}
        for traced in (measured, *measured.above()):
            if found := [by_key[key] for key in stand_ins.keys_in(traced.dataset) if key in by_key]:
                if stages.kind(found[-1]) == "copies":
                    raise Refused("its stage already runs in several copies")
                if found := [s for s in found if traced is measured or stages.kind(s) in _OPENS_INPUTS]:
                    return found
                break
        raise Refused("its stage is a source, or comes before a stage that cannot be built again")

    def _live(self, measured: Stage, *kinds: str) -> Dataset:
        owners = self._owners(measured)
        found = [stage for stage in owners if stages.kind(stage) in kinds]
        return found[0] if found else _refuse(f"it cannot be applied to {names.call(owners[-1])}")

    def _cache(self, measured: Stage) -> Rewrite:
        stage = self._owners(measured)[-1]
        if stages.is_endless(stage):  # A patch would move the repeat, but a live dataset keeps its shape.
            stage = self._owners(self.pipeline.most_waited)[-1]
        return caching.cache_after(self.root, stage, self.trials, self.fill_seconds, self.memory_bytes)

    def _unordered(self, stage: Dataset) -> Rewrite:
        if stages.kind(stage) == "map":
            calls = stages.parallel_calls(stage) or AUTOTUNE
            return rewrites.parallel_map(self.root, stage, calls, ordered=False)
        return rewrites.parallel_interleave(self.root, stage, ordered=False)

    def _more_calls(self, stage: Dataset, calls: int, pool: int) -> Rewrite:
        if calls != stages.parallel_calls(stage):
            return self._on_threads(max(pool, calls), rewrites.parallel_map(self.root, stage, calls))
        if max(pool, calls) <= self._threads:
            raise Refused(f"{names.call(stage)} is already that parallel")
        return rewrites.with_threads(self.root, max(pool, calls))

    def _more_reads(self, measured: Stage, wanted: int, pool: int) -> list[Callable[[], Rewrite]]:
        try:
            stage = self._live(measured, *_OPENS_INPUTS)
        except Refused as refusal:
            return [lambda reason=str(refusal): _refuse(reason)]  # type: ignore[misc]
        available, now = stages.cardinality(stages.inputs(stage)[0]), rewrites.cycle_length(stage)
        if available == 1:
            return [lambda: _refuse(f"{names.call(stage)} has a single input")]
        wanted = min(wanted, available) if available > 0 else wanted

        def maker(width: int) -> Callable[[], Rewrite]:
            threads = pool if width >= wanted else min(pool, width + 1)
            return lambda: self._on_threads(threads, rewrites.parallel_interleave(self.root, stage, width))

        return [maker(now)] * (now > 1 and stages.parallel_calls(stage) != now) + [maker(wanted)] * (
            wanted > now
        )

    def _on_threads(self, count: int, rewrite: Rewrite) -> Rewrite:
        return rewrites.with_threads(self.root, count, rewrite) if count > self._threads else rewrite

    @property
    def _threads(self) -> int:
        return int(self.root.options().threading.private_threadpool_size or len(machine.allowed_cpus()))


def _refuse(reason: str) -> NoReturn:
    raise Refused(reason)


def _ends_with_prefetch(dataset: Dataset) -> bool:
    while stages.kind(dataset) in ("with_options", "view", "assert_cardinality"):
        (dataset,) = stages.inputs(dataset)
    return stages.kind(dataset) == "prefetch"
