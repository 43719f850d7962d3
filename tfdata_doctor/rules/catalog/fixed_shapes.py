from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.batches import FixShapes
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

NOTICEABLE = 0.1  # of the job
FEW_SHAPES = 4  # A smaller last batch makes two, and compiling for so few is soon over.


def check(case: Case) -> Iterator[Answer]:
    job = case.job
    if job is None or (job.reader.shapes or 0) <= FEW_SHAPES or job.recompiling_s <= NOTICEABLE * job.job_s:
        return
    share = min(job.recompiling_s / job.job_s, 0.99)
    stage = next(iter(case.pipeline.with_role(Role.BATCH)), None)
    yield Advice(
        stage,
        f"The batches came in {job.reader.shapes:,} different shapes, and compiling the model for each new "
        f"one took {units.percent(share)} of the job.",
        "Pad the batches to one size, or to a few.",
        FixShapes(stage.site() if stage else None, share),
        conditions=("the model ignores padding",),
    )


RULE = Rule(
    id="fixed-shapes",
    summary="Changing shapes make the model compile again",
    when="Under `tfdata-doctor run`, the batches come in many shapes, and steps with a new shape take so "
    "much longer that they cost a tenth of the job. Training does not wait, but the cause is in the input.",
    why="XLA compiles a program for each shape of its input, and a `tf.function` without a signature is "
    "traced again. `padded_batch` pads to the longest element of each batch, so nearly every batch is new.",
    example="ds = ds.padded_batch(32)",
    instead="ds = ds.padded_batch(32, padded_shapes=[512])",
    catch="The model computes on the padding too, so choose sizes close to the real ones.",
    check=check,
    needs_trace=False,
    about_speed=False,
)
