from collections.abc import Iterator

from tfdata_doctor.model.forecast import Change
from tfdata_doctor.model.throughput import Mode, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules import snippets
from tfdata_doctor.rules.rule import ORDER_MAY_CHANGE, Advice, Answer, Case, Rule
from tfdata_doctor.thresholds import MAIN_SUSPECT

_NO_PARALLEL_FORM = (Role.FILTER, Role.BATCH, Role.UNBATCH, Role.WINDOW, Role.OTHER)


def _copied(stage: Stage, copies: int) -> Change:
    def fanned(work: Work) -> Work:
        ahead = copies / max(work.calls, 1)
        return Work(
            work.stage,
            Mode.FAN,
            width=copies,
            ahead=ahead,
            inner=work.inner,
            inputs=(work._replace(inner=True),),
        )

    return lambda model: model.edit(stage.id, fanned)


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(*_NO_PARALLEL_FORM):
        if stage.parallelism or stage.holds_gil or stage.wait_share < MAIN_SUSPECT or not stage.inputs:
            continue
        if stage.cost.queued_ns > 0.5 * stage.cost.own_ns or case.cores < 2:
            continue  # It is slow only because other work fills the thread pool.
        yield _advice(case, stage)


def _advice(case: Case, stage: Stage) -> Advice:
    copies = case.forecast.smallest_width(lambda n: _copied(stage, n), range(2, case.cores + 1))
    call = snippets.call_text(stage.site(), f"{stage.api}(...)")
    return Advice(
        stage,
        f"{stage.label} does {case.cost_of(stage)} on one thread, and has no parallel form.",
        f"Run {copies} copies of the pipeline up to it, each over its own share of the data.",
        "def copy(index):\n"
        f"    part = source.shard({copies}, index)  # best on the list of files\n"
        f"    return part.{call}  # with the stages before it\n"
        f"ds = tf.data.Dataset.range({copies}).interleave(\n"
        f"    copy, cycle_length={copies}, num_parallel_calls={copies})",
        _copied(stage, copies),
        conditions=(ORDER_MAY_CHANGE,),
        settings={"shards": copies},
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
