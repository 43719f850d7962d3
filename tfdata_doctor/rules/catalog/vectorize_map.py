from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.batches import DropUnbatch, Vectorize
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

SHORT_CALL_NS = 120_000
SHORT_PYTHON_CALL_NS = 250_000
FEWEST_PER_BATCH = 4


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
