from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tfdata_doctor import units
from tfdata_doctor.calls import safety
from tfdata_doctor.calls.edit import Edit, Replace, SetArgument
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.calls.signatures import call_text
from tfdata_doctor.model.throughput import Model
from tfdata_doctor.ops import AUTOTUNE
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.rules.fixes import Fix
from tfdata_doctor.rules.rule import SUSPECT_SHARE, Advice, Answer, Case, Rule

HELD_UP = 1.25


@dataclass(frozen=True)
class Unorder(Fix):
    """A parallel stage hands on whichever element is ready."""

    stage: Stage

    def effect(self, model: Model) -> Model:
        return model.edit(self.stage.id, lambda work: work._replace(slack=1.0))

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"deterministic": False}

    def edits(self, graph: Graph) -> list[Edit]:
        call = graph.own_call(self.stage, *(() if self.stage.opens_files else ("map", "interleave")))
        edits: list[Edit] = [SetArgument(call, "deterministic", False)]
        if self.stage.opens_files:  # A reader has no such argument, so it becomes an interleave.
            rest = {name: text for name, text in call.expressions.items() if name != "num_parallel_reads"}
            reader = f"lambda filename: tf.data.{call_text(call.api, rest | {'filenames': 'filename'})}"
            width = str(self.stage.parallelism)
            expressions = {"map_func": reader, "cycle_length": width, "num_parallel_calls": width}
            return [*edits, Replace(call, {"api": "interleave", "expressions": expressions})]
        if (
            call.setting("num_parallel_calls") is None
        ):  # TensorFlow made it parallel, and would ignore the other.
            edits.insert(0, SetArgument(call, "num_parallel_calls", AUTOTUNE))
        return edits

    @property
    def example(self) -> str:
        width = self.stage.parallelism
        arguments = f"read, cycle_length={width}, num_parallel_calls={width}, deterministic=False"
        return f"ds = files.interleave({arguments})" if self.stage.opens_files else ""

    @property
    def conditions(self) -> tuple[str, ...]:
        return (safety.ANY_ORDER,)


def check(case: Case) -> Iterator[Answer]:
    if case.pipeline.context.op_determinism:  # It overrides `deterministic=False`.
        return
    for stage in case.pipeline.with_role(Role.MAP, Role.INTERLEAVE):
        waited = stage.wait_share if stage.role is Role.MAP else stage.wait_share_below
        if waited < SUSPECT_SHARE or stage.parameters.get("deterministic") is False:
            continue
        work = case.forecast.base.find(stage.id)
        if work and work.slack >= HELD_UP and (evidence := _evidence(stage)):
            yield Advice(stage, evidence, "Let whichever element is ready go first.", Unorder(stage))


def _evidence(stage: Stage) -> str | None:
    if stage.role is Role.MAP:
        usual, slow = np.percentile(stage.function.busy[stage.function.busy > 0], [50, 97])
        return (
            f"Most of this map's calls take {units.nanoseconds(usual)}, and some {units.nanoseconds(slow)}. "
            f"Results leave in order, so finished ones hold its {stage.parallelism} slots until a slow one "
            "ends."
        )
    if stage.inputs_running > (stage.parallelism or 1) / HELD_UP or (stage.count("active_elements") or 2) < 2:
        return None
    return (
        f"While training waits, {units.number(stage.inputs_running)} of this interleave's "
        f"{stage.parallelism} readers are at work. It takes from its inputs in turn, so the others wait for "
        "the slowest."
    )


RULE = Rule(
    id="relax-order",
    summary="Finished elements wait behind a slow one",
    when="A parallel map's recorded calls, replayed, take at least a quarter longer in order than out of it; "
    "or a parallel interleave's readers are idle while training waits.",
    why="A parallel stage returns its results in order by default, and starts nothing new while finished "
    "ones fill its slots.",
    example="ds = ds.map(lookup, num_parallel_calls=8)",
    instead="ds = ds.map(lookup, num_parallel_calls=8, deterministic=False)",
    catch="The order differs from run to run, and slow elements come later. Do not zip the result with "
    "another dataset.",
    check=check,
)
