from collections.abc import Iterator

from tfdata_doctor.fixes.threads import RunCopies
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule
from tfdata_doctor.thresholds import MAIN_SUSPECT

_NO_PARALLEL_FORM = (Role.FILTER, Role.BATCH, Role.UNBATCH, Role.WINDOW, Role.OTHER)


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(*_NO_PARALLEL_FORM):
        if stage.parallelism or stage.holds_gil or stage.wait_share < MAIN_SUSPECT or not stage.inputs:
            continue
        if stage.cost.queued_ns > 0.5 * stage.cost.own_ns or case.cores < 2:
            continue  # It is slow only because other work fills the thread pool.
        yield _advice(case, stage)


def _advice(case: Case, stage: Stage) -> Advice:
    copies = case.forecast.smallest_width(lambda n: RunCopies(stage, n).effect, range(2, case.cores + 1))
    return Advice(
        stage,
        f"{stage.label} does {case.cost_of(stage)} on one thread, and has no parallel form.",
        f"Run {copies} copies of the pipeline up to it, each over its own share of the data.",
        RunCopies(stage, copies),
    )


RULE = Rule(
    id="outer-parallelism",
    summary="A stage with no parallel form is the limit",
    when="A filter, padded batch, unbatch or similar stage holds the wait, and there are idle cores.",
    why="Such a stage takes no `num_parallel_calls`. Copies of the whole pipeline over shards of the data "
    "can still run side by side, merged by a parallel interleave.",
    example="ds = source.filter(keep).batch(32)",
    instead="ds = tf.data.Dataset.range(4).interleave(\n"
    "    lambda i: source.shard(4, i).filter(keep).batch(32),\n"
    "    cycle_length=4, num_parallel_calls=4)",
    catch="Each copy has its own buffers, and its own smaller last batch.",
    check=check,
)
