import functools
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls import safety
from tfdata_doctor.calls.edit import Edit, Need, Replace
from tfdata_doctor.calls.expressions import Helper
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.rules.batches import USUAL_BATCH, parts_of
from tfdata_doctor.rules.fixes import Fix
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

FEWEST_ROWS = 8  # per step
LEAVING_PYTHON_NS = 400_000  # at most, for one element of a generator
STACKING_NS = 3_000  # for one array of a row: to copy it, stack it, and split it off again
_KEEP_ROWS = (*safety.COMMUTE_WITH_MAPS, "cache", "filter")
_GENERATING = '''
def $name(generator, *signature, args=None, **keywords):
    """The rows of from_generator, which leave Python $size at a time."""
    spec = $tf.data.Dataset.from_generator(generator, *signature, **keywords).element_spec
    first = $tf.TensorShape([None])
    batched = $tf.nest.map_structure(lambda part: $tf.TensorSpec(first + part.shape, part.dtype), spec)

    def copies(row, spec):  # The generator may reuse its arrays.
        if isinstance(spec, $tf.TensorSpec):
            return [$np.array(row, spec.dtype.as_numpy_dtype)]
        keys = range(len(spec)) if isinstance(spec, tuple) else sorted(spec)
        return [part for key in keys for part in copies(row[key], spec[key])]

    def batches(*args):
        rows = (copies(row, spec) for row in generator(*args))
        for _, alike in $itertools.groupby(rows, lambda row: [part.shape for part in row]):
            while batch := list($itertools.islice(alike, $size)):
                yield $tf.nest.pack_sequence_as(spec, [$np.stack(parts) for parts in zip(*batch)])

    return $tf.data.Dataset.from_generator(batches, args=args, output_signature=batched).unbatch()
'''


@dataclass(frozen=True)
class YieldBatches(Fix):
    """The generator `stage` hands its rows over in batches."""

    stage: Stage

    @property
    def size(self) -> int:
        return next(filter(None, (up.count("batch_size") for up in self.stage.above())), USUAL_BATCH)

    def effect(self, model: Model) -> Model:
        def batched(work: Work) -> Work:
            own_ns = max(work.own_ns - LEAVING_PYTHON_NS * work.calls, 0.0)
            own_ns += work.own_ns / self.size + STACKING_NS * parts_of(self.stage) * work.calls
            return work.own_scaled(min(own_ns / max(work.own_ns, 1.0), 1.0))

        return model.edit(self.stage.id, batched)

    @property
    def example(self) -> str:
        return (
            "def batches():\n"
            f"    for start in range(0, len(rows), {self.size}):\n"
            f"        yield rows[start : start + {self.size}]\n"
            "spec = tf.TensorSpec([None, *rows.shape[1:]], rows.dtype)\n"
            "ds = tf.data.Dataset.from_generator(batches, output_signature=spec).unbatch()"
        )

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"batch_size": self.size}

    def edits(self, graph: Graph) -> list[Edit]:
        call = graph.result(graph.own_call(self.stage, "from_generator"))
        later = (one.api for one in graph.downstream(call)[1:] if one.api not in _KEEP_ROWS)
        is_dense = call.element is not None and len(call.element.types) == call.components
        if not (call.fixed_shape or (is_dense and next(later, "") == "batch")):
            raise Refused("its rows are not known to be arrays of one shape")
        needs: dict[Need, str] = {"vectorize": ""}
        if [(one.api, one.setting("batch_size")) for one in graph.readers(call)] != [("batch", self.size)]:
            needs["python-threads"] = f"the generator may run {self.size} rows ahead of the loop"
        write = functools.partial(_in_batches, self.size)
        return [Replace(call, rewrite=write, needs=needs, fits_any_data=True)]


def _in_batches(size: int, call: WrittenCall) -> None:
    text = string.Template(_GENERATING).safe_substitute(size=size)
    call.draft.replace(call.node.func, call.spelled(Helper("from_generator_in_batches", text)))


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.GENERATOR):
        rows = stage.cost.calls
        if rows >= FEWEST_ROWS and (row_ns := stage.cost.own_ns / rows) < 2 * LEAVING_PYTHON_NS:
            fix = YieldBatches(stage)
            yield Advice(
                stage,
                f"This generator yields {units.number(rows)} rows for each step, at "
                f"{units.nanoseconds(row_ns)} each. Most of that is the cost of handing a row to TensorFlow.",
                f"Hand over {fix.size} rows at a time.",
                fix,
            )


RULE = Rule(
    id="yield-batches",
    summary="A generator yields single rows",
    when="`from_generator` holds the wait, yields many rows for each step, and takes little time for each.",
    why="Each element of a generator costs a call from TensorFlow into Python, and a conversion of each of "
    "its parts. A batch pays that once.",
    example="ds = tf.data.Dataset.from_generator(lambda: iter(rows), output_signature=tf.TensorSpec([8]))",
    instead="def batches():\n"
    "    for start in range(0, len(rows), 256):\n"
    "        yield rows[start : start + 256]\n"
    "ds = tf.data.Dataset.from_generator(batches, output_signature=tf.TensorSpec([None, 8]))",
    catch="The rows must have one shape. Data that is already in arrays needs no generator at all.",
    check=check,
)
