"""Fixes that work on whole batches."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfdata_doctor.fixes import snippets
from tfdata_doctor.fixes.fix import Fix, Need
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.pipeline.stage import Stage
from tfdata_doctor.result import Setting

CALL_OVERHEAD_NS = 25_000  # of one function call, whatever it does
BATCHING_NS = 900  # per element, to pull it and copy it into a batch
USUAL_BATCH = 256


@dataclass(frozen=True)
class Vectorize(Fix):
    """The map `stage` runs on batches."""

    stage: Stage
    needs = frozenset[Need]({"vectorize"})

    @property
    def batch(self) -> Stage | None:
        return next((up for up in (self.stage, *self.stage.above()) if up.count("batch_size")), None)

    @property
    def size(self) -> int:
        return (self.batch and self.batch.count("batch_size")) or USUAL_BATCH

    @property
    def in_ops_ns(self) -> float:
        """A cheap op leaves no event, and a Python op's time is mostly that of entering Python."""
        stage = self.stage
        return max(stage.op_share(*stage.function.ops) - 0.8 * stage.python_share, 0) * stage.cost.function_ns

    def effect(self, model: Model) -> Model:
        fused_ns = BATCHING_NS * self.stage.cost.function_calls if self.batch in (self.stage, None) else 0.0

        def vectorized(work: Work) -> Work:
            ns = min(self.in_ops_ns / 2 + work.own_ns / self.size + fused_ns, work.own_ns)
            return Work(
                work.stage, own_ns=ns, cpu_ns=ns, calls=work.calls, inner=work.inner, inputs=work.inputs
            )

        return model.edit(self.stage.id, vectorized)

    @property
    def code(self) -> str:
        call = snippets.call_text(self.stage.site("map"), "map(fn)")
        return f"ds = ds.batch({self.size}).{call}" + ("" if self.batch else ".unbatch()")

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"batch_size": self.size}


@dataclass(frozen=True)
class DropUnbatch(Fix):
    """`batch → map → unbatch` becomes the map alone, or keeps its batches if `rebatch` follows."""

    batch: Stage
    mapped: Stage
    unbatch: Stage
    rebatch: Stage | None
    needs = frozenset[Need]({"vectorize"})

    @property
    def dropped(self) -> tuple[Stage, Stage]:
        return self.unbatch, self.rebatch or self.batch

    @property
    def added_calls_ns(self) -> float:
        return 0.0 if self.rebatch else CALL_OVERHEAD_NS * self.unbatch.cost.calls

    def effect(self, model: Model) -> Model:
        for stage in self.dropped:
            model = model.edit(stage.id, lambda work: work.own_scaled(0))
        return model.edit(
            self.mapped.id, lambda w: w.own_scaled(1 + self.added_calls_ns / max(w.own_ns, 1.0))
        )

    @property
    def code(self) -> str:
        batch = f"batch({self.rebatch.count('batch_size') or 'size'})." if self.rebatch else ""
        return f"ds = ds.{batch}{snippets.call_text(self.mapped.site('map'), 'map(fn)')}"

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"remove_unbatch": True}
