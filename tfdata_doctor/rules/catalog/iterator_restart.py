import ast
import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls.edit import Edit, Replace
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.context import CallSite
from tfdata_doctor.edits.source import assigned_in, name_of, read_in
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.throughput import Model
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.result import Setting
from tfdata_doctor.rules.fixes import Fix, Manual
from tfdata_doctor.rules.rule import Advice, Answer, CannotTell, Case, Rule

NOTICEABLE = 0.1  # of the loop
_LESS_OFTEN = "model.fit(ds, epochs=epochs, validation_data=validation, validation_freq=5)"


@dataclass(frozen=True)
class KeepIterator(Fix):
    """One iterator serves every epoch, or every step if `site` makes one for each."""

    steps_per_epoch: int | None
    remaining: float  # the share of start-up that the first epoch has
    site: CallSite | None = None

    def effect(self, model: Model) -> Model:
        # A shuffle still refills in each epoch, but no longer at each step.
        for stage in [stall.stage for stall in model.stalls] if self.site else [None]:
            model = model.with_stall_scaled(stage, 0.0 if self.site else self.remaining)
        return model._replace(fixed_ns=0.0, preparing_ns=0.0 if self.site else model.preparing_ns)

    @property
    def example(self) -> str:
        if self.site:
            return "batches = iter(ds.repeat())\nfor step in range(steps):\n    batch = next(batches)"
        return (
            f"steps = {self.steps_per_epoch or 'len(ds)'}  # the batches in one epoch\n"
            "ds = ds.repeat().prefetch(tf.data.AUTOTUNE)\n"
            "model.fit(ds, epochs=epochs, steps_per_epoch=steps)\n"
            "# Or, in a loop of your own:\n"
            "batches = iter(ds)\n"
            "for epoch in range(epochs):\n    for batch in itertools.islice(batches, steps): ..."
        )

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"steps_per_epoch": self.steps_per_epoch} if self.steps_per_epoch else {}

    def edits(self, graph: Graph) -> list[Edit]:
        if self.site is None:
            raise Refused("the loop would have to count the steps of an epoch")
        call = graph.labelled(self.site)
        is_endless = bool(call.reads) and all(one.cardinality == ENDLESS for one in graph.inputs(call))
        taken = "each step may take the next batch, where it now takes a first one"
        return [Replace(call, rewrite=functools.partial(_make_once, is_endless), needs={"reorder": taken})]


def _make_once(is_endless: bool, call: WrittenCall) -> None:
    source = call.source
    if name_of(source.parents[call.node]) != "next":
        raise Refused("it is not written as next(iter(dataset))")
    (dataset,) = call.node.args
    inside = itertools.takewhile(lambda outer: outer is not call.scope, source.around(call.node))
    loops = [outer for outer in inside if isinstance(outer, ast.For | ast.While)]
    loops = list(itertools.takewhile(lambda loop: not read_in(dataset) & assigned_in(loop), loops))
    if not loops or not isinstance(dataset, ast.Name | ast.Attribute):
        raise Refused("its dataset is not made before a loop in the same function")
    name = call.draft.new_name("batches")
    call.draft.insert_before(
        loops[-1], f"{name} = iter({source.of(dataset)}{'' if is_endless else '.repeat()'})"
    )
    call.draft.replace(call.node, name)


def check(case: Case) -> Iterator[Answer]:
    loop = case.pipeline.loop
    restarts, time = loop.restarts, case.job and case.job.time
    made = next((stage for stage in case.pipeline.stages if stage.library == "predict"), None)
    if made and time and time.restart_s > NOTICEABLE * time.seconds:
        yield Advice(
            None,
            f"`predict` builds and starts a new pipeline in every step, which takes "
            f"{units.nanoseconds(1e9 * time.restart_s / max(time.steps, 1))}.",
            "For one batch, call `predict_on_batch`, which needs no pipeline.",
            Manual("outputs = model.predict_on_batch(inputs)", ()),
            site=made.site(),
            catch="The whole batch goes through the model at once.",
        )
        return
    if not len(restarts):
        explained = sum(stage.burst_wait_ns for stage in case.pipeline.stages)
        if loop.startup_ns - explained > NOTICEABLE * loop.time.sum():
            yield CannotTell(
                f"The first step waited {units.nanoseconds(loop.startup_ns)} for the pipeline to start, and "
                "the capture does not show whether every epoch does.",
                "Capture across the end of an epoch.",
            )
        return
    repeated_ns = float(loop.stall[restarts].sum())
    remaining = 1 - repeated_ns / max(loop.startup_ns, 1.0)
    each = units.nanoseconds((repeated_ns + loop.remaking_ns) / len(restarts))
    if site := case.new_iterator_each_step:
        yield Advice(
            None,
            f"`next(iter(…))` makes a new iterator at every step, and each takes {each} to start.",
            "Make the iterator once, before the loop.",
            KeepIterator(None, remaining, site),
            site=site,
            catch="Each step then gets the next batch. Until now it got a first one, of the same few "
            "elements.",
        )
        return
    starts = f"The iterator was made anew {units.plural(len(restarts), 'time')}, and each start cost {each}"
    if case.job and case.job.role == "validation":
        yield Advice(
            None,
            f"{starts}. Each validation must start over, so no iterator can be kept.",
            "Validate less often.",
            Manual(_LESS_OFTEN, (KeepIterator(None, remaining),)),
            upper_bound=True,
            last_resort=True,
            catch="Callbacks that read validation's metrics get them only in those epochs.",
        )
        return
    # A trace cannot count an epoch: a `for` loop makes one call to find its end, and Keras does not.
    last = next((stage.sites[-1] for stage in case.pipeline.entry.chain() if stage.sites), None)
    length = last.cardinality if last and (last.cardinality or 0) > 0 else case.steps_per_epoch
    yield Advice(
        None,
        f"{starts} with empty buffers.",
        "Repeat the dataset before the final prefetch, and keep one iterator for all epochs.",
        KeepIterator(length, remaining),
    )


RULE = Rule(
    id="iterator-restart",
    summary="Each epoch pays the start-up again",
    when="The capture shows a new iterator at an epoch's start, and the wait for its first element is a "
    "noticeable part of the loop; or each step calls Keras' `predict`, which makes one.",
    why="A new iterator optimizes the graph, starts threads, opens files and fills buffers while the model "
    "waits. With `repeat`, the next epoch is prefetched during the last steps of this one.",
    example="for epoch in range(epochs):\n    for batch in ds: ...",
    instead="batches = iter(ds.repeat().prefetch(tf.data.AUTOTUNE))\n"
    "for epoch in range(epochs):\n    for batch in itertools.islice(batches, steps_per_epoch): ...",
    catch="The dataset no longer ends, so the loop must count the steps of an epoch.",
    check=check,
)
