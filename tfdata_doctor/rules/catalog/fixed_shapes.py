from collections.abc import Iterator
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls.edit import Edit, Replace, after
from tfdata_doctor.calls.expressions import Argument, Code, Helper
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.throughput import Model
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.fixes import Fix
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

NOTICEABLE = 0.1  # of the job
FEW_SHAPES = 4  # A smaller last batch makes two, and compiling for so few is soon over.
_PADDING = Helper(
    "pad_to_few_shapes",
    '''
def $name(padding_values=None):
    """Pad each length that varies up to a power of two, so that the model sees few shapes."""

    def padded(part, value):
        lengths = $tf.shape(part)
        powers = $tf.math.ceil($tf.math.log($tf.cast(lengths, $tf.float64) - 0.5) / 0.693147181)
        rounded = $tf.cast(2**powers, $tf.int32)
        varies = [int(axis > 0 and length is None) for axis, length in enumerate(part.shape)]
        extra = ($tf.maximum(rounded, lengths) - lengths) * varies
        value = $tf.zeros([], part.dtype) if value is None else value
        longer = $tf.pad(part, $tf.stack([0 * extra, extra], 1), constant_values=value)
        return $tf.ensure_shape(longer, part.shape)

    def pad(*parts):
        batch, values = parts if len(parts) > 1 else parts[0], padding_values
        if not $tf.nest.is_nested(values):
            values = $tf.nest.map_structure(lambda _: padding_values, batch)
        return $tf.nest.map_structure(padded, batch, values)

    return pad
''',
)


@dataclass(frozen=True)
class FixShapes(Fix):
    """Batches are padded to few sizes, so that the model is compiled for few."""

    stage: Stage | None  # the padded_batch
    compiling: float  # the share of the model's time that goes

    def effect(self, model: Model) -> Model:
        left = 1 - self.compiling
        return model._replace(model_ns=model.model_ns * left, model_cpu_ns=model.model_cpu_ns * left)

    def edits(self, graph: Graph) -> list[Edit]:
        call = graph.own_call(self.stage)
        if call.api != "padded_batch":
            raise Refused("its batches are not made by padded_batch")
        padding = Code("$pad($values)", pad=_PADDING, values=Argument(call, "padding_values", Code("")))
        further = Replace(call, needs={"vectorize": "the model ignores padding"})
        return [further, after(call, "map", map_func=padding)]

    @property
    def example(self) -> str:
        return "ds = ds.padded_batch(size, padded_shapes=[512])"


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
        FixShapes(stage, share),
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
