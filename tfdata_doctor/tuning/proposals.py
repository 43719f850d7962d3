"""Turn a diagnosis into changes to try."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tfdata_doctor.dataset import stages
from tfdata_doctor.dataset.stages import AUTOTUNE, Dataset, Refused
from tfdata_doctor.result import Finding, Pipeline
from tfdata_doctor.tuning import caching, copying, names, rewrites, trials, vectorizing
from tfdata_doctor.tuning.rewrites import Rewrite

_DEFAULT_WIDTH = 8
_DEFAULT_BATCH = 256
_OPENS_INPUTS = ("interleave", "flat_map")
# Settings that mark other advice under the same rule: mend a cache, undo a batch.
_OTHER_FORMS = {"existing", "remove_unbatch"}
# A trial copy has smaller shuffle buffers, so these findings need not hold for the dataset itself.
_ABOUT_BUFFERS = ("shuffle-fill", "reduce-memory")

Maker = Callable[[], Rewrite]


@dataclass(frozen=True)
class Proposal:
    rule: str
    stage_key: int | None
    predicted_speedup: float | None
    rewrite: Rewrite | None  # None: it cannot be applied, for `reason`
    reason: str = ""


@dataclass(frozen=True)
class Proposer:
    """Proposes changes to `root`, a trial copy of which `pipeline` diagnoses."""

    root: Dataset
    pipeline: Pipeline
    trials: trials.Trials
    fill_seconds: float
    memory_bytes: int

    def proposals(self) -> Iterator[Proposal]:
        """Best first. A finding may give several: a safe form of its change, then a bolder one."""
        for finding in self.pipeline.findings:
            if finding.rule in _ABOUT_BUFFERS:
                continue
            owners = self._owners(finding.stage)
            key = stages.key(owners[0]) if owners else None
            try:
                makers = self._makers(finding, owners)
            except Refused as refusal:
                yield Proposal(finding.rule, key, finding.predicted_speedup, None, str(refusal))
                continue
            for make in makers:
                try:
                    rewrite = make()
                    # The safe form may be narrower than the one that the prediction is for.
                    predicted = finding.predicted_speedup and min(
                        finding.predicted_speedup, rewrite.most_gain
                    )
                    yield Proposal(finding.rule, key, predicted, rewrite)
                except Refused as refusal:
                    yield Proposal(finding.rule, key, finding.predicted_speedup, None, str(refusal))

    def _owners(self, index: int | None) -> list[Dataset]:
        """The stages of `root` behind one in the trace. What a function builds belongs to its interleave."""
        out_of_reach = lambda stage: stages.is_sealed(stage) or stages.kind(stage) == "copies"  # noqa: E731
        by_key = {stages.key(stage): stage for stage in stages.walk(self.root, out_of_reach)}
        is_inner = False
        while index is not None:
            traced = self.pipeline.stages[index]
            found = [by_key[key] for key in trials.keys_in(traced.name) if key in by_key]
            if found:
                return [s for s in found if not is_inner or stages.kind(s) in (*_OPENS_INPUTS, "copies")]
            index, is_inner = traced.parent, True
        return []

    def _makers(self, finding: Finding, owners: list[Dataset]) -> list[Maker]:
        root, rule = self.root, finding.rule
        if rule == "add-prefetch":
            if _ends_with_prefetch(root):
                return []  # The finding is about the repeat that a short epoch is profiled under.
            return [lambda: rewrites.final_prefetch(root, _setting(finding, "buffer_size", AUTOTUNE))]
        if rule not in _RULES_FOR_STAGES or not _OTHER_FORMS.isdisjoint(finding.settings):
            raise Refused(f"tune cannot apply it. {finding.advice}")
        if not owners:
            raise Refused("its stage is a source, or comes before a stage that cannot be built again")
        if rule == "cache":
            return [lambda: self._cache(owners)]
        stage = next((s for s in owners if stages.kind(s) in _RULES_FOR_STAGES[rule]), owners[-1])
        kind = stages.kind(stage)
        if kind == "copies":
            raise Refused("its stage already runs in several copies")
        if rule == "outer-parallelism":
            return [lambda: copying.outer_parallelism(root, stage, _setting(finding, "shards", self._cores))]
        if kind not in _RULES_FOR_STAGES[rule]:
            raise Refused(f"it cannot be applied to {names.call(stage)}. {finding.advice}")
        if rule == "vectorize-map":
            size = _setting(finding, "batch_size", _DEFAULT_BATCH)
            return [lambda: vectorizing.vectorize(root, stage, size, self.trials)]
        if rule == "relax-order":
            return [lambda: self._unordered(stage)]
        if kind == "batch":
            calls = _setting(finding, "num_parallel_calls", AUTOTUNE)
            return [lambda: rewrites.parallel_batch(root, stage, calls)]
        return self._more_calls(finding, stage) if kind == "map" else self._more_reads(finding, stage)

    def _cache(self, owners: list[Dataset]) -> Rewrite:
        return caching.cache_after(self.root, owners[-1], self.trials, self.fill_seconds, self.memory_bytes)

    def _unordered(self, stage: Dataset) -> Rewrite:
        if stages.kind(stage) == "map":
            calls = stages.parallel_calls(stage) or AUTOTUNE
            return rewrites.parallel_map(self.root, stage, calls, ordered=False)
        return rewrites.parallel_interleave(self.root, stage, ordered=False)

    def _more_calls(self, finding: Finding, stage: Dataset) -> list[Maker]:
        now = stages.parallel_calls(stage)
        calls = _setting(finding, "num_parallel_calls", AUTOTUNE if now is None else 0)
        if calls == 0:
            raise Refused(f"{names.call(stage)} is already parallel. {finding.advice}")
        threads = max(_setting(finding, "private_threadpool_size", 0), calls)
        if calls == now:
            return [lambda: rewrites.with_threads(self.root, threads)] if threads > self._threads else []
        return [lambda: self._on_threads(threads, rewrites.parallel_map(self.root, stage, calls))]

    def _more_reads(self, finding: Finding, stage: Dataset) -> list[Maker]:
        available = stages.cardinality(stages.inputs(stage)[0])
        if available == 1:
            raise Refused(f"{names.call(stage)} has a single input. {finding.advice}")
        now = rewrites.cycle_length(stage)
        wanted = _setting(finding, "cycle_length", _DEFAULT_WIDTH)
        wanted = min(wanted, available) if available > 0 else wanted
        widths = [now] if now > 1 and stages.parallel_calls(stage) != now else []
        widths += [wanted] if wanted > now else []
        threads = _setting(finding, "private_threadpool_size", 0)

        def maker(width: int) -> Maker:
            pool = threads if width == wanted else min(threads, width + 1)
            return lambda: self._on_threads(pool, rewrites.parallel_interleave(self.root, stage, width))

        return [maker(width) for width in widths]

    def _on_threads(self, count: int, rewrite: Rewrite) -> Rewrite:
        return rewrites.with_threads(self.root, count, rewrite) if count > self._threads else rewrite

    @property
    def _cores(self) -> int:
        return max(2, round(self.pipeline.cores or 2))

    @property
    def _threads(self) -> int:
        return int(self.root.options().threading.private_threadpool_size or self._cores)


_RULES_FOR_STAGES = {
    "cache": (),
    "outer-parallelism": ("batch", "padded_batch", "filter", "unbatch"),
    "parallelize-batch": ("batch",),
    "parallelize-map": ("map", *_OPENS_INPUTS),
    "parallelize-reads": ("map", *_OPENS_INPUTS),
    "python-bound": ("map", *_OPENS_INPUTS),
    "relax-order": ("map", "interleave"),
    "vectorize-map": ("map",),
}


def _ends_with_prefetch(dataset: Dataset) -> bool:
    while stages.kind(dataset) in ("with_options", "view", "assert_cardinality"):
        (dataset,) = stages.inputs(dataset)
    return stages.kind(dataset) == "prefetch"


def _setting(finding: Finding, name: str, default: int) -> int:
    return int(finding.settings.get(name, default))
