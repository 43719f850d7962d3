from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.sources import LEAVING_PYTHON_NS, YieldBatches
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

FEWEST_ROWS = 8  # per step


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
