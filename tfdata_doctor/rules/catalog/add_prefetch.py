from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.threads import AddPrefetch
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule


def check(case: Case) -> Iterator[Answer]:
    pipeline = case.pipeline
    last = next((stage for stage in pipeline.entry.chain() if not stage.folded), pipeline.entry)
    if last.role is Role.PREFETCH and last.asynchronous:
        return
    loop = pipeline.loop
    yield Advice(
        last,
        f"Input and training take turns: each step waits {units.nanoseconds(loop.per_step(loop.wait.sum()))} "
        f"for data, then trains for {units.nanoseconds(loop.model_ns)} with the pipeline idle.",
        "End the pipeline with a prefetch, so that the next step's data is made during this one.",
        AddPrefetch(last),
    )


RULE = Rule(
    id="add-prefetch",
    summary="Input and training take turns",
    when="No buffer at the end of the pipeline holds a whole step's data, and overlapping would shorten "
    "the step. Never when TensorFlow has injected a prefetch, as 2.15 and later do unless autotuning is "
    "off.",
    why="Without a prefetch a step costs the input's time plus the model's. With one it costs the larger "
    "of the two.",
    example="ds = ds.map(parse).batch(32)",
    instead="ds = ds.map(parse).batch(32).prefetch(tf.data.AUTOTUNE)",
    catch="It holds a few more batches in memory.",
    check=check,
)
