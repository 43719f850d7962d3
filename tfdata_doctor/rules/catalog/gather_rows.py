import ast
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls import safety
from tfdata_doctor.calls.edit import Edit, Insert, Move, New, Remove, Replace
from tfdata_doctor.calls.expressions import (
    Argument,
    Code,
    Helper,
    Parameter,
    Value,
    Variable,
)
from tfdata_doctor.calls.graph import Call, Graph
from tfdata_doctor.calls.signatures import positions
from tfdata_doctor.edits.source import parameters
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.batches import BATCHING_NS, CALL_OVERHEAD_NS, for_batches, parts_of
from tfdata_doctor.rules.fixes import Fix
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule
from tfdata_doctor.thresholds import FEWEST_TENSORS, MAIN_SUSPECT

FEWEST_WINDOWS = 4  # per batch
LARGEST_TENSOR_BYTES = 4_000  # A larger one costs more to copy than to make.
_NO_WHOLE_RUNS = "its windows are not whole runs of rows, each made one batch"
_KEEPS_ROWS = (Role.SHUFFLE, Role.REPEAT, Role.PREFETCH, Role.SKIP, Role.SHARD, Role.WRAPPER)
GATHER_NS = 12_000  # for one column of a batch
GATHERED_ROW_NS = 25  # for each row of a window
# It draws as Keras does, so that a seed gives the order that it gave.
_TIMESERIES = '''
def $name(
    data, targets, sequence_length, sequence_stride=1, sampling_rate=1,
    batch_size=128, shuffle=False, seed=None, start_index=None, end_index=None,
):
    """The windows of timeseries_dataset_from_array, cut out a whole batch at a time."""
    data = data[start_index:end_index]
    offsets = $np.arange(sequence_length) * sampling_rate
    starts = $np.arange(0, len(data) - offsets[-1], sequence_stride)
    arrays = [$tf.convert_to_tensor(data)]
    if targets is not None:
        targets = targets[start_index:end_index]
        starts = starts[starts < len(targets)]
        arrays.append($tf.convert_to_tensor(targets))
    if shuffle:
        seed = $np.random.randint(10**6) if seed is None else seed
        starts = $np.random.RandomState(seed).permutation(starts)
    ds = $tf.data.Dataset.from_tensor_slices(starts)
    ds = ds.shuffle(8 * (batch_size or 128), seed) if shuffle else ds
    ds = ds.batch(batch_size) if batch_size else ds

    def cut(starts):
        windows = $tf.gather(arrays[0], starts[..., None] + offsets)
        return windows if targets is None else (windows, $tf.gather(arrays[1], starts))

    return ds.map(cut, num_parallel_calls=$tf.data.AUTOTUNE)
'''


@dataclass(frozen=True)
class GatherRows(Fix):
    """Row numbers go from `source` to `batch`, and then each array is gathered once."""

    source: Stage
    batch: Stage

    def effect(self, model: Model) -> Model:
        for stage in self.batch.chain():
            model = model.edit(stage.id, lambda work: _inline(work, BATCHING_NS / 3 * self.rows, work.inputs))
        site = self.batch.site("batch")
        row_ns = (site and site.row_ns) or (self.source.element_bytes or 0) / 2  # two bytes for each ns
        gather_ns = self.batch.cost.calls * GATHER_NS * parts_of(self.source) + row_ns * self.rows
        return model.edit(self.batch.id, lambda work: _inline(work, work.own_ns + gather_ns, work.inputs))

    @property
    def rows(self) -> float:
        return self.source.cost.calls

    def edits(self, graph: Graph) -> list[Edit]:
        first, *between, batch = graph.path(
            graph.own_call(self.source, "from_tensor_slices"), graph.own_call(self.batch, "batch")
        )
        if any(call.api not in ("map", *safety.COMMUTE_WITH_MAPS) for call in between):
            raise Refused("a stage before the batch looks at the rows")
        length, gather = _from_arrays(first, "$tf.gather(PART, $index)", "rows")
        counting = Code("$tf.data.Dataset.range($length)", length=length)
        numbers = Replace(first, code=counting, needs={"vectorize": ""}, fits_any_data=_is_nested(first))
        return [numbers, Insert((New("map"),), "after", batch, gather), *_maps_after(between, batch)]


@dataclass(frozen=True)
class SliceWindows(Fix):
    """Each window is cut out of the arrays of `source`. `joining` is the flat_map that batched it."""

    source: Stage
    joining: Stage
    maps: int  # between the two

    def effect(self, model: Model) -> Model:
        each_ns = CALL_OVERHEAD_NS * (1 + self.maps) + GATHER_NS * parts_of(self.source)
        return model.edit(
            self.joining.id, lambda work: _inline(work, min(each_ns * work.calls, model.cpu_ns(work)))
        )

    @property
    def example(self) -> str:
        return (
            "ds = tf.data.Dataset.range(0, len(rows) - size + 1, shift)\n"
            "ds = ds.map(lambda start: tf.gather(rows, start + tf.range(size, dtype=tf.int64)))"
        )

    def edits(self, graph: Graph) -> list[Edit]:
        first, last = (
            graph.own_call(self.source, "from_tensor_slices"),
            graph.own_call(self.joining, "flat_map"),
        )
        *maps, window = graph.path(first, last)[1:-1]
        if window.api != "window" or any(call.api != "map" for call in maps):
            raise Refused("a stage before the window is no map")
        if window.setting("drop_remainder") is False or window.setting("stride", 1) != 1:
            raise Refused(_NO_WHOLE_RUNS)
        size = Argument(window, "size")
        cut = "$tf.gather(PART, $index + $tf.range($size, dtype=$index.dtype))"
        length, gather = _from_arrays(first, cut, "start", size=size)
        shift = Argument(window, "shift", size)
        starts = Code(
            "$tf.data.Dataset.range(0, $length - $size + 1, $shift)", length=length, size=size, shift=shift
        )
        return [
            Replace(
                first, rewrite=functools.partial(_count_starts, starts, window, last), needs={"vectorize": ""}
            ),
            Insert((New("batch"), New("map")), "after", last, gather),
            *_maps_after(maps, last),
            Remove(window, (Argument(window, "drop_remainder"), Argument(window, "stride"))),
            Remove(last),
        ]


@dataclass(frozen=True)
class GatherWindows(Fix):
    """`timeseries_dataset_from_array`, whose last stage is `stage`, cuts out a batch of windows at once."""

    stage: Stage
    size: int  # of a batch
    length: int  # of a window

    def effect(self, model: Model) -> Model:
        window_ns = BATCHING_NS + GATHERED_ROW_NS * self.length
        batch_ns = CALL_OVERHEAD_NS + GATHER_NS * (1 + parts_of(self.stage)) + self.size * window_ns
        return model.edit(self.stage.id, lambda work: _inline(work, batch_ns * work.calls).in_parallel(1))

    @property
    def example(self) -> str:
        return (
            f"ds = tf.data.Dataset.range(len(rows) - {self.length - 1}).batch({self.size})\n"
            f"offsets = tf.range({self.length}, dtype=tf.int64)\n"
            "ds = ds.map(lambda starts: tf.gather(rows, starts[:, None] + offsets))"
        )

    def edits(self, graph: Graph) -> list[Edit]:
        call = graph.call(self.stage)
        return [Replace(call, rewrite=_gather_windows, needs={"vectorize": ""}, fits_any_data=True)]


def _inline(work: Work, own_ns: float, inputs: tuple[Work, ...] = ()) -> Work:
    return Work(work.stage, own_ns=own_ns, cpu_ns=own_ns, calls=work.calls, inner=work.inner, inputs=inputs)


def _from_arrays(source: Call, cut: str, index: str, **parts: Value) -> tuple[Code, Code]:
    """The arrays' length, and the map that cuts `PART` out of each."""
    if source.fixed_shape is False:
        raise Refused("its arrays are not dense")
    # This turns lists and series into tensors just as `from_tensor_slices` does.
    tensors = Code(
        "$tf.data.Dataset.from_tensors($tensors).get_single_element()", tensors=Argument(source, "tensors")
    )
    parts |= {
        "arrays": Variable("arrays", tensors, source),
        "index": Parameter(index),
        "part": Parameter("part"),
    }
    length, every = "len($arrays)", cut.replace("PART", "$arrays")
    if _is_nested(source):
        length = "len($tf.nest.flatten($arrays)[0])"
        every = f"$tf.nest.map_structure(lambda $part: {cut.replace('PART', '$part')}, $arrays)"
    return Code(length, **parts), Code(f"map(lambda $index: {every})", **parts)


def _is_nested(source: Call) -> bool:
    """Its code then takes any nest of arrays, and otherwise only one array."""
    return source.element is not None and source.element.outer != "tensor"


def _maps_after(calls: list[Call], last: Call) -> list[Edit]:
    maps = (call for call in calls if call.api == "map")
    return [edit for call in maps for edit in (Move(call, "after", last), *for_batches(call))]


def _count_starts(starts: Code, window: Call, joining: Call, source: WrittenCall) -> None:
    """The flat_map's function must be `lambda window: window.batch(size)`."""
    function = source.writer.call(joining).function("map_func")
    statements = function.body if isinstance(function.body, list) else [ast.Return(function.body)]
    size = ast.unparse(source.writer.call(window).argument("size"))
    expected = rf"return {re.escape(', '.join(parameters(function)))}\.batch\({re.escape(size)}(, [^()]*)?\)"
    if not re.fullmatch(expected, "\n".join(map(ast.unparse, statements))):
        raise Refused(_NO_WHOLE_RUNS)
    source.become(source.spelled(starts))


def _gather_windows(call: WrittenCall) -> None:
    call.given("data")  # It refuses what is passed with `*`, or beyond the known positions.
    if not {word.arg for word in call.node.keywords} <= {*positions(call.name)}:
        raise Refused("it is given further arguments, such as format")
    call.draft.replace(call.node.func, call.spelled(Helper("timeseries_in_batches", _TIMESERIES)))


def check(case: Case) -> Iterator[Answer]:
    yield from _timeseries(case)
    for source in case.pipeline.with_role(Role.MEMORY):
        tensors = source.cost.calls * parts_of(source)
        is_small = (source.element_bytes or 0) <= LARGEST_TENSOR_BYTES * parts_of(source)
        if source.api != "from_tensor_slices" or source.added or tensors < FEWEST_TENSORS or not is_small:
            continue
        evidence = f"from_tensor_slices makes {units.number(tensors)} small tensors for each step"
        above = list(source.above())
        reader = next((up for up in above if up.role not in _KEEPS_ROWS and up.api != "take"), None)
        if reader and reader.apis == ("batch",) and reader.wait_share_below >= MAIN_SUSPECT:
            advice = "Batch the row numbers, and then gather each array once."
            yield Advice(
                source,
                f"{evidence}, and batch copies them together again.",
                advice,
                GatherRows(source, reader),
            )
        elif (fix := _windows(source, above)) and fix.joining.wait_share_below >= MAIN_SUSPECT:
            advice = "Cut each window out of the arrays."
            yield Advice(source, f"{evidence}, from which window and batch put slices together.", advice, fix)


def _timeseries(case: Case) -> Iterator[Advice]:
    for stage in case.pipeline.with_role(Role.BATCH):
        if (
            not stage.sites
            or stage.library != "timeseries_dataset_from_array"
            or stage.wait_share_below < MAIN_SUSPECT
        ):
            continue
        size, length = stage.count("batch_size") or 0, stage.sites[0].library_arguments.get("sequence_length")
        if size >= FEWEST_WINDOWS and isinstance(length, int):
            yield Advice(
                stage,
                f"{stage.library} cuts out {units.number(size * stage.cost.calls)} windows for each step, "
                "one at a time, with several function calls for each.",
                "Batch the windows' positions, and then gather each batch at once.",
                GatherWindows(stage, size, length),
                catch="A function of your own takes the place of Keras's.",
            )


def _windows(source: Stage, above: list[Stage]) -> SliceWindows | None:
    maps = next((place for place, up in enumerate(above) if up.role is not Role.MAP), 0)
    if [up.api for up in above[maps : maps + 2]] == ["window", "flat_map"]:
        return SliceWindows(source, above[maps + 1], maps)
    return None


RULE = Rule(
    id="gather-rows",
    summary="Arrays are sliced one row at a time",
    when="`from_tensor_slices` makes hundreds of small tensors for each step, from many rows or a dictionary "
    "of many columns, and a `batch` or a `window` puts them together again. Keras's "
    "`timeseries_dataset_from_array` also makes its windows one at a time.",
    why="Each row of each array becomes a tensor of its own, which is then copied into the batch. Row "
    "numbers are one tensor for each row, and `tf.gather` copies a whole batch of an array at once.",
    example="ds = tf.data.Dataset.from_tensor_slices(rows).shuffle(1000).batch(256)",
    instead="ds = tf.data.Dataset.range(len(rows)).shuffle(1000).batch(256)\n"
    "ds = ds.map(lambda numbers: tf.gather(rows, numbers))",
    catch="The arrays must be dense, and no stage before the batch may look at a row.",
    check=check,
)
