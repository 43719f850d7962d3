"""Fixes that work on whole batches."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfdata_doctor import ops
from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes import snippets
from tfdata_doctor.fixes.fix import Fix, Need
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting

CALL_OVERHEAD_NS = 25_000  # of one function call, whatever it does
BATCHING_NS = 900  # per element, to pull it and copy it into a batch
USUAL_BATCH = 256
OP_OVERHEAD_NS = 15_000  # of one op, whatever the size of its tensors
_ANY_ELEMENTS = (Role.MAP, Role.SHUFFLE, Role.REPEAT, Role.PREFETCH, Role.SKIP, Role.SHARD, Role.WRAPPER)


@dataclass(frozen=True)
class Vectorize(Fix):
    """The map `stage` runs on batches."""

    stage: Stage
    needs = frozenset[Need]({"vectorize"})

    @property
    def batch(self) -> Stage | None:
        """The user's own, if the map can move to after it. Otherwise it gets a batch and an unbatch."""
        for stage in (self.stage, *self.stage.above()):
            if "batch" in stage.apis:
                return stage
            if stage.role not in _ANY_ELEMENTS and stage.api != "take":
                break
        return None

    @property
    def size(self) -> int:
        return (self.batch and self.batch.count("batch_size")) or USUAL_BATCH

    @property
    def in_ops_ns(self) -> float:
        """A cheap op leaves no event, and a Python op's time is mostly that of entering Python."""
        stage = self.stage
        return max(stage.op_share(*stage.function.ops) - 0.8 * stage.python_share, 0) * stage.cost.function_ns

    @property
    def left_in_ops_ns(self) -> float:
        """What is not overhead grows with the batch."""
        stage, overhead_ns = self.stage, OP_OVERHEAD_NS * self.stage.cost.function_calls
        times = (
            stage.op_share(op) * stage.cost.function_ns for op in stage.function.ops if op not in ops.PYTHON
        )
        in_python_ns = 0.1 * stage.python_share * stage.cost.function_ns
        return in_python_ns + sum(max(ns - overhead_ns, 0.1 * ns) for ns in times)

    def effect(self, model: Model) -> Model:
        fused_ns = BATCHING_NS * self.stage.cost.function_calls if self.batch in (self.stage, None) else 0.0

        def vectorized(work: Work) -> Work:
            ns = min(self.left_in_ops_ns + work.own_ns / self.size + fused_ns, work.own_ns)
            return work.own_scaled(ns / max(work.own_ns, 1.0))._replace(
                dispatch_ns=min(fused_ns, ns), slack=1.0
            )

        return model.edit(self.stage.id, vectorized)

    @property
    def code(self) -> str:
        call = snippets.call_text(self.stage.site("map"), "map(fn)")
        if not self.batch:
            return f"ds = ds.batch({self.size}).{call}.unbatch()"
        dropping = ", drop_remainder=True" * bool(self.batch.parameters.get("drop_remainder"))
        batch = snippets.call_text(self.batch.site("batch"), f"batch({self.size}{dropping})")
        return f"ds = ds.{batch}.{call}  # The batch stays where it is, and the map moves."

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


@dataclass(frozen=True)
class MaskBatches(Fix):
    """The filter `stage` tests a batch at a time."""

    stage: Stage
    needs = frozenset[Need]({"vectorize"})
    size = USUAL_BATCH

    def effect(self, model: Model) -> Model:
        cost = self.stage.cost
        # Every row is batched, and those that are kept are split off again.
        own_ns = BATCHING_NS * (cost.function_calls + cost.calls) + 3 * cost.own_ns / self.size
        return model.edit(
            self.stage.id, lambda work: work.own_scaled(min(own_ns / max(work.own_ns, 1.0), 1.0))
        )

    @property
    def code(self) -> str:
        return f"ds = ds.batch({self.size}).map(lambda x: tf.boolean_mask(x, keep(x))).unbatch()"

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"batch_size": self.size}


@dataclass(frozen=True)
class FixShapes(Fix):
    """Batches are padded to few sizes, so that the model is compiled for few."""

    site: CallSite | None  # the padded_batch
    compiling: float  # the share of the model's time that goes
    needs = frozenset[Need]({"vectorize"})

    def effect(self, model: Model) -> Model:
        left = 1 - self.compiling
        return model._replace(model_ns=model.model_ns * left, model_cpu_ns=model.model_cpu_ns * left)

    @property
    def code(self) -> str:
        return (
            "def pad(x):  # to the next multiple of 128 along axis 1\n"
            "    paddings = [[0, 0], [0, -tf.shape(x)[1] % 128]] + [[0, 0]] * (x.shape.rank - 2)\n"
            "    return tf.pad(x, paddings)\n"
            "ds = ds.map(pad)"
        )
