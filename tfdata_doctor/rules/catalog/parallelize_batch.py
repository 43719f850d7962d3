from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule
from tfdata_doctor.rules.threads import Parallelize

# Only the copy runs in parallel. For smaller elements, the time is in pulling them one by one.
COPYING_NS_PER_ELEMENT = 5_000
# A plain copy this fast is held back by memory, which more threads may only fight over.
MEMORY_BOUND_BYTES_PER_NS = 1


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.BATCH):
        elements = sum(child.cost.calls for child in stage.inputs)
        copies = stage.asynchronous or stage.cost.own_ns > COPYING_NS_PER_ELEMENT * elements
        if stage.parallelism and stage.parallelism < min(case.cores, case.thread_pool) and copies:
            yield _advice(case, stage)


def _advice(case: Case, stage: Stage) -> Advice:
    width = min(case.cores, case.thread_pool)
    size = f" of {units.size(stage.element_bytes)}" if stage.element_bytes else ""
    numeric = "string" not in str(stage.parameters.get("types", ""))
    copied_bytes = (stage.element_bytes or 0) * stage.cost.calls
    memory_bound = numeric and copied_bytes > MEMORY_BOUND_BYTES_PER_NS * stage.cost.own_ns
    return Advice(
        stage,
        f"Copying elements into batches{size} holds {units.percent(stage.wait_share)} of the wait.",
        "Build several batches at once.",
        Parallelize(stage, width, autotune=case.pipeline.autotunes and not stage.autotuned),
        conditions=("memory bandwidth is not the limit",) if memory_bound else (),
        upper_bound=memory_bound,
    )


RULE = Rule(
    id="parallelize-batch",
    summary="A plain batch is the limit",
    when="`batch` holds the wait, its elements are large enough for copying to matter, and there are idle "
    "cores. `padded_batch` has no such argument: see `outer-parallelism`.",
    why="`batch` copies each element into a new tensor on the thread that called it. No speed-up is "
    "predicted for numbers copied at over 1 GB/s: that depends on the machine's memory, not its cores.",
    example="ds = ds.batch(32)",
    instead="ds = ds.batch(32, num_parallel_calls=tf.data.AUTOTUNE)",
    catch="Several batches are in memory at once. Where memory is the limit it can be slower, so measure it.",
    check=check,
)
