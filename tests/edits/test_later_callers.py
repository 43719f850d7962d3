"""A helper is called once more after training, for the test data, and the collector has not seen that."""

import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.catalog.gather_rows import GatherRows, GatherWindows
from tfdata_doctor.rules.catalog.vectorize_map import Vectorize
from tfdata_doctor.rules.catalog.yield_batches import YieldBatches
from tfdata_doctor.rules.moves import StallFirst

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore")]
tf = pytest.importorskip("tensorflow")

SCRIPT = """\
import numpy as np, tensorflow as tf
Dataset, table = tf.data.Dataset, np.arange(120, dtype=np.float32).reshape(40, 3)
def scale(row, by=2): return row * by
def centre(row, training):
    if training:
        return row - 1
    return row - tf.reduce_mean(row)
def build(data, training=False, function=scale):
    {body}
ds = build({seen}, True)
def test_data(): return build({unseen})
"""
SLICES = "Dataset.from_tensor_slices(data)"


def vectorizing(script):
    return Vectorize(script.stage("map"))


def gathering(script):
    return GatherRows(script.stage("from_tensor_slices"), script.stage("batch"))


@pytest.mark.parametrize(
    ("fix", "body", "seen", "unseen"),
    [
        (vectorizing, f"return {SLICES}.map(scale).batch(4)", "table", "table[:7, :2]"),
        (
            vectorizing,
            f"ds = {SLICES}.map(lambda row: scale(row, len(data)))\n"
            "    if training: ds = ds.shuffle(9, seed=1)\n    return ds.batch(4)",
            "table",
            "table[:7]",
        ),
        (gathering, f"return {SLICES}.batch(4)", "(table, table[:, 0])", "table[:7]"),
        (
            lambda script: YieldBatches(script.stage("from_generator")),
            "return Dataset.from_generator(data, 'float32', [None]).batch(2)",
            "lambda: table",
            "lambda: ([1.0] * (1 + n // 2) for n in range(7))",
        ),
        (
            lambda script: GatherWindows(script.stage("timeseries_dataset_from_array"), 4, 3),
            "return tf.keras.utils.timeseries_dataset_from_array(data, None, 3, batch_size=4)",
            "table",
            "table[:9, 0]",
        ),
        (
            lambda script: StallFirst(script.stage("shuffle"), (script.stage("map"),)),
            f"ds = {SLICES}.map(scale)\n    if training: ds = ds.shuffle(9, seed=1)\n    return ds.batch(4)",
            "table",
            "table[:7]",
        ),
    ],
)
def test_it_gets_the_same_data_as_before(tmp_path, fix, body, seen, unseen):
    script = Script(tmp_path, SCRIPT.format(body=body, seen=seen, unseen=unseen))
    before, after = script.variables, script.apply(fix(script))
    assert elements(after["ds"]) == elements(before["ds"])
    assert elements(after["test_data"]()) == elements(before["test_data"]())


@pytest.mark.parametrize(
    ("fix", "body", "seen", "unseen"),
    [
        (vectorizing, f"return {SLICES}.map(function).batch(4)", "table", "table, False, tf.reduce_sum"),
        (vectorizing, f"return {SLICES}.map(lambda row: centre(row, training)).batch(4)", "table", "table"),
        (vectorizing, "return data.map(scale).batch(4)", "Dataset.from_tensor_slices(table)", "None"),
        (gathering, f"return {SLICES}.batch(4)", "table", "(table, table)"),
    ],
)
def test_there_is_no_patch_if_it_could_get_other_data(tmp_path, fix, body, seen, unseen):
    script = Script(tmp_path, SCRIPT.format(body=body, seen=seen, unseen=unseen))
    with pytest.raises(Refused, match=r"also builds another pipeline|code that was not tried"):
        script.patch(fix(script))
