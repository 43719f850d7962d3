"""Fixes that several rules share, which run the same stages on more threads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfdata_doctor.calls import safety
from tfdata_doctor.calls.edit import Edit, Insert, New, Replace, SetArgument
from tfdata_doctor.calls.expressions import Argument, Code
from tfdata_doctor.calls.graph import Call, Graph
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.calibrate import order_slack
from tfdata_doctor.model.throughput import Mode, Model
from tfdata_doctor.ops import AUTOTUNE
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.rules.fixes import Fix

# What a library calls the number of its readers.
_READERS = {"make_csv_dataset": "num_parallel_reads", "make_batched_features_dataset": "reader_num_threads"}
# What a trace calls an option.
_IN_TRACE = {"private_threadpool_size": "threadpool_size", "max_intra_op_parallelism": "intra_op_parallelism"}


@dataclass(frozen=True)
class Parallelize(Fix):
    """A map or a batch works on `width` elements at once."""

    stage: Stage
    width: int
    thread_pool: int = 0  # 0: the pool stays as it is
    autotune: bool = False  # AUTOTUNE will choose `width`
    unbounded: bool = False  # The map gets threads of its own, which spares the larger pool.

    @property
    def calls(self) -> int:
        return AUTOTUNE if self.autotune else self.width

    def effect(self, model: Model) -> Model:
        slack = order_slack(self.stage, self.width)
        if self.unbounded:
            model = model.edit(self.stage.id, lambda work: work._replace(pool_ns=0.0))
        else:
            model = model._replace(thread_pool=max(model.thread_pool, self.thread_pool))
        return model.edit(self.stage.id, lambda work: work.in_parallel(self.width)._replace(slack=slack))

    @property
    def settings(self) -> Mapping[str, Setting]:
        threads = {"use_unbounded_threadpool": True} if self.unbounded else _pool_setting(self.thread_pool)
        return {"num_parallel_calls": self.calls, **threads}

    def edits(self, graph: Graph) -> list[Edit]:
        call = graph.own_call(self.stage, "map" if self.stage.role is Role.MAP else "batch")
        wider = [SetArgument(call, "num_parallel_calls", self.calls), *_in_order(graph, call)]
        if self.unbounded:
            return [*wider, SetArgument(call, "use_unbounded_threadpool", True)]
        return [*wider, *_pool(graph, self.stage, self.thread_pool)]


@dataclass(frozen=True)
class ReadAtOnce(Fix):
    """`loop`, an interleave or a reader's own loop over files, has `width` of `source` at work."""

    loop: Stage
    source: Stage
    width: int
    thread_pool: int = 0

    @property
    def cycle_length(self) -> int:
        """TensorFlow rejects a `num_parallel_calls` above it."""
        return max(self.width, self.loop.count("cycle_length") or 1)

    def effect(self, model: Model) -> Model:
        model = model._replace(thread_pool=max(model.thread_pool, self.thread_pool))
        return model.edit(self.loop.id, lambda work: work.in_parallel(self.width)._replace(mode=Mode.FAN))

    @property
    def settings(self) -> Mapping[str, Setting]:
        pool = _pool_setting(self.thread_pool)
        return {"cycle_length": self.cycle_length, "num_parallel_calls": self.width, **pool}

    @property
    def conditions(self) -> tuple[str, ...]:
        return () if self.cycle_length == self.loop.count("cycle_length") else (safety.ANY_ORDER,)

    @property
    def cautious(self) -> Fix | None:
        now = self.loop.count("cycle_length") or 1
        has_idle_inputs = (self.loop.parallelism or 1) < now < self.width and not self.loop.opens_files
        return (
            replace(self, width=now, thread_pool=min(self.thread_pool, now + 1)) if has_idle_inputs else None
        )

    def edits(self, graph: Graph) -> list[Edit]:
        call = graph.call(self.loop if graph.calls_of(self.loop) else self.source)
        if call.library in _READERS:
            return [SetArgument(call, _READERS[call.library], self.width)]
        if call.library or call.api == "from_generator":
            raise Refused(f"the stage is made inside {call.name}")
        pool = _pool(graph, self.loop, self.thread_pool)
        if self.loop.opens_files:
            return [SetArgument(call, "num_parallel_reads", self.width), *pool]
        if call.setting("cycle_length") == self.cycle_length:  # It stays the user's setting.
            cycle = Argument(call, "cycle_length")
            fewer = Code(f"min({self.width}, $cycle)", self.width, cycle=cycle)
            edits: list[Edit] = [
                SetArgument(call, "num_parallel_calls", fewer if self.width < self.cycle_length else cycle)
            ]
        else:
            edits = [
                SetArgument(call, "cycle_length", self.cycle_length),
                SetArgument(call, "num_parallel_calls", self.width),
            ]
        renaming = [Replace(call, {"api": "interleave"})] if call.api == "flat_map" else []
        return [*edits, *_in_order(graph, call), *renaming, *pool]


def set_option(graph: Graph, stage: Stage, name: str, value: Setting, *, at_end: bool = False) -> Edit:
    """Options count only on the outer pipeline, and the last setting wins."""
    option = name.rpartition(".")[2]
    # A line that sets another value than the trace shows is for another dataset.
    key = _IN_TRACE.get(option)
    shown = {str(one.parameters[key]) for one in (stage, *stage.above()) if key and key in one.parameters}
    lines = (call for call in graph if call.api == option and (not shown or call.arguments["value"] in shown))
    if own := {(call.file, call.line): call for call in lines}:
        if len(own) > 1:
            raise Refused(f"{option} is set on several lines")
        return SetArgument(own.popitem()[1], "value", value)
    outer = (one for one in (stage, *stage.above(), *stage.walk()) if not one.per_file)
    call = graph.call(next(filter(graph.calls_of, outer), None))
    return Insert((New("with_options", {name: value}),), "after", graph.last_call(call) if at_end else call)


def _pool(graph: Graph, stage: Stage, threads: int) -> list[Edit]:
    return (
        [set_option(graph, stage, "threading.private_threadpool_size", threads, at_end=True)]
        if threads
        else []
    )


def _in_order(graph: Graph, call: Call) -> list[Edit]:
    """A stage that was sequential stays in order, even under options that give the order up."""
    return (
        [SetArgument(call, "deterministic", True)] if graph.use.is_unordered and not call.is_parallel else []
    )


def _pool_setting(threads: int) -> dict[str, Setting]:
    return {"private_threadpool_size": threads} if threads else {}
