from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tfdata_doctor import ops, units
from tfdata_doctor.calls.edit import Edit, Insert, Move, New, Remove, after
from tfdata_doctor.calls.expressions import RECEIVER, Argument, Code
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.rules.batches import BATCHING_NS, CALL_OVERHEAD_NS, USUAL_BATCH, for_batches, parts_of
from tfdata_doctor.rules.fixes import Fix
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

SHORT_CALL_NS = 120_000
SHORT_PYTHON_CALL_NS = 250_000
FEWEST_PER_BATCH = 4
OP_OVERHEAD_NS = 15_000  # of one op, whatever the size of its tensors
_ANY_ELEMENTS = (Role.MAP, Role.SHUFFLE, Role.REPEAT, Role.PREFETCH, Role.SKIP, Role.SHARD, Role.WRAPPER)


@dataclass(frozen=True)
class Vectorize(Fix):
    """The map `stage` runs on batches."""

    stage: Stage
    unbatches: bool = False  # It gets a batch of its own, though the user's follows.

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
        if (site := self.stage.site("map")) and site.row_ns:
            return site.row_ns * self.stage.cost.function_calls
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

        # The stages that it passes then handle its input, such as a line in place of its many columns.
        share = min(sum(map(parts_of, self.stage.inputs)) / parts_of(self.stage), 1.0) or 1.0
        above, batch = [*self.stage.above()], self.batch
        passed = above[: above.index(batch) + 1] if batch in above and not self.unbatches else []
        for stage in (one for one in passed if one.role is not Role.MAP):
            model = model.edit(stage.id, lambda work: work.own_scaled(share))
        return model.edit(self.stage.id, vectorized)

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"batch_size": self.size}

    def edits(self, graph: Graph) -> list[Edit]:
        """The map moves after the user's batch. The batch never moves, so shuffles and windows see rows."""
        mapping = graph.own_call(self.stage, "map")
        if self.batch and not self.unbatches:
            *passed, batch = graph.path(mapping, graph.own_call(self.batch, "batch"))
            maps = [call for call in passed if call.api == "map"]
            return [edit for call in maps for edit in (Move(call, "after", batch), *for_batches(call))]
        edits: list[Edit] = [
            Insert((New("batch", {"batch_size": self.size}),), "before", mapping),
            after(mapping, "unbatch"),
        ]
        if (mapping.cardinality or 0) > 0:  # Keras and `len` need the length, which `unbatch` can lose.
            stated = New("assert_cardinality", {"expected_cardinality": mapping.cardinality or 0})
            code = Code(
                "apply($tf.data.experimental.assert_cardinality(len($rows)))",
                rows=Argument(mapping, RECEIVER),
            )
            edits.append(Insert((stated,), "after", mapping, code))
        return edits + for_batches(mapping)

    @property
    def fallback(self) -> Fix | None:
        return replace(self, unbatches=True) if self.batch and not self.unbatches else None


@dataclass(frozen=True)
class DropUnbatch(Fix):
    """`batch → map → unbatch` becomes the map alone, or keeps its batches if `rebatch` follows."""

    batch: Stage
    mapped: Stage
    unbatch: Stage
    rebatch: Stage | None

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
    def settings(self) -> Mapping[str, Setting]:
        return {"remove_unbatch": True}

    def edits(self, graph: Graph) -> list[Edit]:
        """The later batch takes the place of the earlier."""
        first, last = graph.own_call(self.batch, "batch"), graph.own_call(self.rebatch, "batch")
        calls = graph.path(first, last)
        if [call.api for call in calls] != ["batch", "map", "unbatch", "batch"]:
            raise Refused("the stages between the two batches depend on their size")
        return [
            Remove(first, (Argument(first, "drop_remainder"),)),
            Remove(calls[2]),
            Move(last, "before", calls[1]),
        ]

    @property
    def example(self) -> str:
        return "" if self.rebatch else "ds = ds.map(fn)"


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.MAP):
        fix, site = Vectorize(stage), stage.site("map")
        if min(fix.size, stage.cost.function_calls) < FEWEST_PER_BATCH or (
            site and site.on_batches == "differs"
        ):
            continue
        short = SHORT_PYTHON_CALL_NS if stage.python_share > 0.3 else SHORT_CALL_NS
        # Layers are long runs of small ops. Only a trial shows that such a function takes a batch.
        if site and site.on_batches:
            is_mostly_overhead = fix.left_in_ops_ns <= 0.5 * stage.cost.own_ns
        else:
            is_mostly_overhead = (
                0 < stage.function_call_ns < short and fix.in_ops_ns <= 0.5 * stage.cost.own_ns
            )
        if is_mostly_overhead:
            yield Advice(
                stage,
                f"This map makes {units.number(stage.cost.function_calls)} calls for each step, of only "
                f"{units.nanoseconds(stage.function_call_ns)} each. Calling the function and its ops costs "
                f"more than their work does.",
                f"Batch first, so that one call handles {fix.size} elements.",
                fix,
                catch="It was tried on a batch, and gave the same results."
                if site and site.on_batches in ("same", "with_parse_example")
                else None,
            )
    for unbatch in case.pipeline.with_role(Role.UNBATCH):
        yield from _needless_unbatch(unbatch)


def _needless_unbatch(unbatch: Stage) -> Iterator[Advice]:
    """`batch → map → unbatch` saves calls, but copies every element twice more."""
    chain = unbatch.chain()[1:4]
    mapped = next((stage for stage in chain if stage.role is Role.MAP and len(stage.function.calls)), None)
    batch = next((stage for stage in chain if stage.role is Role.BATCH), None)
    if not mapped or not batch:
        return
    rebatch = next((up for up in unbatch.above() if up.role is not Role.PREFETCH), None)
    rebatch = rebatch if rebatch and rebatch.role is Role.BATCH else None
    fix = DropUnbatch(batch, mapped, unbatch, rebatch)
    copying_ns = sum(stage.cost.own_ns for stage in fix.dropped)
    if copying_ns > 2 * fix.added_calls_ns:
        yield Advice(
            unbatch,
            "Splitting batches after the "
            f"map{', and batching again,' if rebatch else ' and making them before it'} takes "
            f"{units.nanoseconds(copying_ns)} per step, more than mapping over batches saves.",
            "Batch once, at the final size, and keep the batches." if rebatch else "Map the elements singly.",
            fix,
            catch="The function sees elements of another shape.",
        )


RULE = Rule(
    id="vectorize-map",
    summary="Per-call overhead outweighs the function",
    when="A map's calls are so short that most of their time is not in its ops. Also the reverse: "
    "`batch`, `map`, `unbatch` where the extra copying costs more than the calls that it saves.",
    why="Each call of a function costs tens of microseconds before its first op. A batch pays that once.",
    example="ds = ds.map(lambda x: x * 2 + 1).batch(256)",
    instead="ds = ds.batch(256).map(lambda x: x * 2 + 1)",
    catch="The function must work on a batch: check reductions, indexing, and random ops, which would draw "
    "once per batch.",
    check=check,
)
