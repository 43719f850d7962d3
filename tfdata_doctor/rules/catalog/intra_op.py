from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfdata_doctor.calls.edit import Edit
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.pipeline.stage import Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.rules import cpu
from tfdata_doctor.rules.fixes import Fix
from tfdata_doctor.rules.rule import Advice, Answer, CannotTell, Case, Rule
from tfdata_doctor.rules.threads import set_option


@dataclass(frozen=True)
class OneThreadPerOp(Fix):
    root: Stage

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"max_intra_op_parallelism": 1}

    def edits(self, graph: Graph) -> list[Edit]:
        return [set_option(graph, self.root, "threading.max_intra_op_parallelism", 1, at_end=True)]


def check(case: Case) -> Iterator[Answer]:
    evidence = cpu.saturation(case)
    if not evidence:
        return
    pipeline = case.pipeline
    # Before TensorFlow 2.6 the setting is a stage of its own.
    threads = pipeline.option("intra_op_parallelism")
    threads = pipeline.option("parallelism") if threads is None else threads
    if threads is None:
        yield CannotTell(
            "The trace does not show the pipeline's intra-op parallelism.",
            "Capture with TensorFlow 2.8 or later.",
        )
    elif threads != 1:
        yield Advice(
            None,
            f"{evidence} Each op may also split its work over {threads or 'all'} threads, which then "
            "compete.",
            "Let each op use one thread, which is today's default.",
            OneThreadPerOp(pipeline.entry),
        )


RULE = Rule(
    id="intra-op",
    summary="The CPU is full, and ops split their work further",
    when="Every core is busy, and the pipeline's intra-op parallelism is not 1. No speed-up is predicted: "
    "a trace does not show what the splitting costs.",
    why="When elements already run in parallel on every core, splitting each op adds only hand-overs "
    "between threads.",
    example="options.threading.max_intra_op_parallelism = 8",
    instead="options.threading.max_intra_op_parallelism = 1",
    catch="A single large op, such as a resize of a whole batch, then takes longer.",
    check=check,
)
