from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls.edit import Edit, SetArgument, after
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.model.throughput import Mode, Model, Work
from tfdata_doctor.ops import AUTOTUNE
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.rules.fixes import Fix, Manual
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule


@dataclass(frozen=True)
class AddPrefetch(Fix):
    after: Stage

    def effect(self, model: Model) -> Model:
        return model._replace(work=Work(model.work.stage, Mode.BUFFER, ahead=1.0, inputs=(model.work,)))

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"buffer_size": AUTOTUNE}

    def edits(self, graph: Graph) -> list[Edit]:
        last = graph.last_call(graph.call(self.after))
        if last.api != "prefetch" or last.library:
            return [after(last, "prefetch", buffer_size=AUTOTUNE)]
        return [SetArgument(last, "buffer_size", AUTOTUNE)] if last.setting("buffer_size") == 0 else []


def check(case: Case) -> Iterator[Answer]:
    pipeline = case.pipeline
    last = next((stage for stage in pipeline.entry.chain() if not stage.folded), pipeline.entry)
    if last.role is Role.PREFETCH and last.asynchronous:
        return
    loop = pipeline.loop
    evidence = (
        f"Input and training take turns: each step waits {units.nanoseconds(loop.per_step(loop.wait.sum()))} "
        f"for data, then trains for {units.nanoseconds(loop.model_ns)} with the pipeline idle."
    )
    if last.role is Role.PREFETCH and pipeline.context.op_determinism:
        yield Advice(
            last,
            f"{evidence} Under `enable_op_determinism()`, TensorFlow has switched this prefetch off.",
            "It does so if one of the pipeline's functions has state: Python, a variable, or an op such as "
            "`tf.debugging.assert_all_finite`. Take that out, or turn op determinism off.",
            Manual("# tf.config.experimental.enable_op_determinism()", (AddPrefetch(last),)),
        )
    else:
        advice = "End the pipeline with a prefetch, so that the next step's data is made during this one."
        yield Advice(last, evidence, advice, AddPrefetch(last))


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
