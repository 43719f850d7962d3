"""Turn the fixes of a diagnosis into changes to a live dataset."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfdata_doctor.calls import illustration
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.calls.live import rebuild, replay, stages
from tfdata_doctor.calls.live.elements import same_elements
from tfdata_doctor.calls.live.reading import LiveGraph
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.rules import engine
from tfdata_doctor.rules.fixes import Fix, Manual
from tfdata_doctor.rules.patcher import Patcher
from tfdata_doctor.rules.registry import all_rules
from tfdata_doctor.rules.rule import Case
from tfdata_doctor.trials.search import Proposal, Rewrite
from tfdata_doctor.trials.stand_ins import Trials

_SAMPLE_ELEMENTS = 512
_SAMPLE_BATCHES = 4
_SAMPLE_S = 1.0


@dataclass(frozen=True)
class Proposer:
    live: LiveGraph
    trials: Trials
    fill_seconds: float
    memory_bytes: int

    def proposals(self, pipeline: Pipeline) -> Iterator[Proposal]:
        """Best first. `pipeline` measures a trial copy of the dataset."""
        case = Case(pipeline, Forecast(pipeline), live=self.live.graph)
        # A trial copy has smaller shuffle buffers, so findings about them need not hold for the dataset.
        ignored = [rule.id for rule in all_rules() if rule.about_buffers]
        for candidate in engine.ranked(case, ignored)[0]:
            advice = candidate.advice
            for fix in filter(None, (advice.fix.cautious, advice.fix)):
                gain = round(case.forecast.speedup(fix.effect), 2) if candidate.is_predicted else None
                try:
                    if isinstance(fix, Manual):
                        raise Refused(f"tune cannot apply it. {advice.advice}")
                    yield Proposal(candidate.rule.id, gain, self.rewrite(case.patcher, fix))
                except Refused as refusal:
                    yield Proposal(candidate.rule.id, gain, None, str(refusal))

    def rewrite(self, patcher: Patcher, fix: Fix) -> Rewrite:
        patch = patcher.patch(fix)
        replay.check_replayable(self.live, patch.graph)
        changed = next((call.key for call in patch.graph if call.given and not call.insertion), None)
        return Rewrite(
            illustration.summary(patch.graph),
            illustration.illustration(patch.graph),
            patch.needs,
            functools.partial(self._dataset, patch.graph),
            changed,
        )

    def _dataset(self, after: Graph) -> Dataset:
        original, built = self.live.datasets[self.live.root.key], replay.replayed(self.live, after)
        for call, dataset in built.items():
            if call.api == "cache" and call.insertion:
                self._try_cache(original, dataset, has_python=after.has(call, "python"))
            elif call.api == "map" and not call.insertion:
                old = self.live.datasets[call.key]
                if stages.inputs(dataset)[0].element_spec != stages.inputs(old)[0].element_spec:
                    size = next(
                        one.setting("batch_size") for one in after.upstream(call) if one.api == "batch"
                    )
                    self._try_on_batches(original, old, int(size or 1))
        new = [*built.values()][-1]
        if new.element_spec == original.element_spec:
            return new
        if not tf.data.DatasetSpec(new.element_spec).is_compatible_with(
            tf.data.DatasetSpec(original.element_spec)
        ):
            raise Refused("its function gives other shapes for a batch than for the batch's elements")
        return rebuild.with_spec(new, original.element_spec)

    def _try_on_batches(self, root: Dataset, stage: Dataset, size: int) -> None:
        # One cached sample feeds both forms, so that shuffles and random ops before the map do not matter.
        count = max(_SAMPLE_ELEMENTS, _SAMPLE_BATCHES * size)
        sample = self.trials.sample(root, stages.inputs(stage)[0], count, _SAMPLE_S, at_least=2 * size)
        written = rebuild.in_order(rebuild.rebuild(stage, [sample])).batch(size)
        vectorized = rebuild.in_order(replay.for_other_elements(stage, sample.batch(size)))
        try:
            is_same = same_elements(written, vectorized, count, _SAMPLE_S)
        except tf.errors.OpError as error:
            raise Refused("its function fails when given a batch") from error
        if not is_same:
            raise Refused("its function gives other values or shapes for a batch than for its elements")

    def _try_cache(self, root: Dataset, cache: Dataset, *, has_python: bool) -> None:
        (source,) = stages.inputs(cache)
        first, second = (
            rebuild.with_options(rebuild.in_order(self.trials.copy(source)), root.options()) for _ in range(2)
        )
        if has_python and not same_elements(first, second, _SAMPLE_ELEMENTS, _SAMPLE_S / 2):
            raise Refused("its Python code gave other elements on a second pass, which a cache would not")
        filled, length = (
            self.trials.fill(root, cache, self.fill_seconds, self.memory_bytes),
            stages.cardinality(cache),
        )
        size = (
            filled.size_in_bytes
            if filled.complete or length < 0
            else filled.size_in_bytes * length // filled.elements
        )
        if size > self.memory_bytes:
            raise Refused(
                f"it needs {'about' if filled.complete or length > 0 else 'over'} {size / 1e6:,.1f} MB,"
                f" and the memory budget is {self.memory_bytes / 1e6:,.1f} MB"
            )
        if not filled.complete and length < 0:
            raise Refused(
                f"an epoch did not end within {self.fill_seconds:.1f} s, so its size is unknown: raise the"
                " time budget, or state the length with assert_cardinality"
            )
        self.trials.keep_warm(cache, filled)
