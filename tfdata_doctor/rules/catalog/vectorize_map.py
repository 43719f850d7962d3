from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.model.throughput import Mode, Model, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules import snippets
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

CALL_OVERHEAD_NS = 25_000  # of one function call, whatever it does
SHORT_CALL_NS = 120_000
SHORT_PYTHON_CALL_NS = 250_000
BATCHING_NS = 900  # per element, to pull it and copy it into a batch
FEWEST_PER_BATCH = 4
USUAL_BATCH = 256


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.MAP):
        short = SHORT_PYTHON_CALL_NS if stage.python_share > 0.3 else SHORT_CALL_NS
        if 0 < stage.function_call_ns < short and stage.cost.function_calls >= FEWEST_PER_BATCH:
            yield from _batch_first(case, stage)
    for unbatch in case.pipeline.with_role(Role.UNBATCH):
        yield from _needless_unbatch(case, unbatch)


def _batch_first(case: Case, stage: Stage) -> Iterator[Advice]:
    batch = next((up for up in (stage, *stage.above()) if up.count("batch_size")), None)
    size = (batch.count("batch_size") if batch else None) or USUAL_BATCH
    calls = stage.cost.function_calls
    # A cheap op leaves no event, and a Python op's time is mostly that of entering Python.
    in_ops = max(stage.op_share(*stage.function.ops) - 0.8 * stage.python_share, 0.0) * stage.cost.function_ns
    if size < FEWEST_PER_BATCH or in_ops > 0.5 * stage.cost.own_ns:
        return

    def vectorized(work: Work) -> Work:
        fused = BATCHING_NS * calls if batch is stage or batch is None else 0.0
        own_ns = min(in_ops / 2 + work.own_ns / size + fused, work.own_ns)
        return Work(
            work.stage,
            Mode.INLINE,
            own_ns,
            cpu_ns=own_ns,
            calls=work.calls,
            inner=work.inner,
            inputs=work.inputs,
        )

    call = snippets.call_text(stage.site("map"), "map(fn)")
    yield Advice(
        stage,
        f"This map makes {units.number(calls)} calls per step, of only "
        f"{units.nanoseconds(stage.function_call_ns)} each: calling the function costs more than running it.",
        f"Batch first, so that one call handles {size} elements.",
        f"ds = ds.batch({size}).{call}" + ("" if batch else ".unbatch()"),
        lambda model: model.edit(stage.id, vectorized),
        settings={"batch_size": size},
        spread=0.6,
    )


def _needless_unbatch(case: Case, unbatch: Stage) -> Iterator[Advice]:
    """`batch → map → unbatch` saves calls, but copies every element twice more."""
    chain = unbatch.chain()[1:4]
    mapped = next((stage for stage in chain if stage.role is Role.MAP and len(stage.function.calls)), None)
    batch = next((stage for stage in chain if stage.role is Role.BATCH), None)
    if not mapped or not batch:
        return
    rebatch = next((up for up in unbatch.above() if up.role is not Role.PREFETCH), None)
    rebatch = rebatch if rebatch and rebatch.role is Role.BATCH else None
    dropped = (unbatch, rebatch or batch)
    saved_calls_ns = 0.0 if rebatch else CALL_OVERHEAD_NS * unbatch.cost.calls
    copying_ns = sum(stage.cost.own_ns for stage in dropped)

    def change(model: Model) -> Model:
        for stage in dropped:
            model = model.edit(stage.id, lambda work: work.own_scaled(0))
        return model.edit(mapped.id, lambda work: work.own_scaled(1 + saved_calls_ns / max(work.own_ns, 1.0)))

    call = snippets.call_text(mapped.site("map"), "map(fn)")
    if copying_ns > 2 * saved_calls_ns:
        yield Advice(
            unbatch,
            "Splitting batches after the "
            f"map{', and batching again,' if rebatch else ' and making them before it'} takes "
            f"{units.nanoseconds(copying_ns)} per step, more than mapping over batches saves.",
            "Batch once, at the final size, and keep the batches." if rebatch else "Map the elements singly.",
            f"ds = ds.batch({rebatch.count('batch_size') or 'size'}).{call}"
            if rebatch
            else f"ds = ds.{call}",
            change,
            settings={"remove_unbatch": True},
            catch="The function sees elements of another shape.",
            spread=0.4,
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
