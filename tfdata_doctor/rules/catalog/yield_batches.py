import functools
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfdata_doctor import units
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
_GENERATING = '''
def $name(generator, *signature, args=None, **keywords):
    """The rows of from_generator, which leave Python $size at a time."""
    spec = $tf.data.Dataset.from_generator(generator, *signature, **keywords).element_spec
    batched = $tf.nest.map_structure(lambda part: $tf.TensorSpec([None, *part.shape], part.dtype), spec)

    def batches(*args):
        rows = ($copy for row in generator(*args))  # Copies: it may reuse its arrays.
        while batch := list($itertools.islice(rows, $size)):
            yield $stack

    return $tf.data.Dataset.from_generator(batches, args=args, output_signature=batched).unbatch()
'''
# By the kind of element: how to copy a row, and how to stack a batch.
_ROWS = {
    "tuple": ("tuple(map($np.array, row))", "tuple(map($np.stack, zip(*batch)))"),
    "dict": (
        "{key: $np.array(row[key]) for key in spec}",
        "{key: $np.stack([row[key] for row in batch]) for key in spec}",
    ),
    "tensor": ("$np.array(row)", "$np.stack(batch)"),
}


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
        needs: dict[Need, str] = {"vectorize": ""}
        if [(one.api, one.setting("batch_size")) for one in graph.readers(call)] != [("batch", self.size)]:
            needs["python-threads"] = f"the generator may run {self.size} rows ahead of the loop"
        return [Replace(call, rewrite=functools.partial(_in_batches, self.size), needs=needs)]


def _in_batches(size: int, call: WrittenCall) -> None:
    element = call.site.element
    if not (element and call.site.fixed_shape) or element.is_nested or element.has_text:
        raise Refused("its rows are not plain arrays of fixed shapes")
    copy, stack = _ROWS[element.outer]
    text = string.Template(_GENERATING).safe_substitute(size=size, copy=copy, stack=stack)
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
