"""Sequential maps take turns on one thread, so one patch widens all of them that cost anything."""

import subprocess
from dataclasses import replace

import pytest

from tests import described
from tests.edits.scripts import Script, elements
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.rules import engine
from tfdata_doctor.rules.rule import Case

pytestmark = pytest.mark.tensorflow
pytest.importorskip("tensorflow")

SCRIPT = """
import tensorflow as tf

calls = tf.Variable(0, dtype=tf.int64)
ds = tf.data.Dataset.range(20)
ds = ds.map(lambda x: x + 1)
ds = ds.map(lambda x: x * 3)
ds = ds.map({})
ds = ds.map(lambda x: x - 7)
"""


def advice(script, costs_ms):
    for number, ms in enumerate(costs_ms):
        stage, measured = script.stage("map", number), described.mapped(described.source(), ms)
        stage.cost, stage.function, stage.parallelism = measured.cost, measured.function, 1
        stage.wait_share = stage.wait_ns = ms / sum(costs_ms)
    total_ms = sum(costs_ms)
    root = described.prefetched(script.stage("map", 3))
    pipeline = described.pipeline(root, total_ms, total_ms - 1, context=replace(script.context, cores=8))
    case = Case(pipeline, Forecast(pipeline))
    return [engine.finding(case, one) for one in engine.ranked(case)[0] if one.rule.id == "parallelize-map"]


def widened(finding):
    added = (line for line in finding.patch.splitlines() if line.startswith("+ds"))
    return [line.partition("x: ")[2].partition(",")[0] for line in added]


def test_one_patch_widens_the_costly_maps_and_leaves_a_cheap_one(tmp_path):
    script = Script(tmp_path, SCRIPT.format("lambda x: x * x"))
    (found,) = advice(script, [20, 20, 20, 0.01])
    assert widened(found) == ["x + 1", "x * 3", "x * x"]
    assert "the 2 sequential maps beside it" in found.advice
    assert found.predicted_speedup == pytest.approx(8 * 0.95, rel=0.02)
    subprocess.run(["patch", "-p1", "-s"], input=bytes(found.patch), cwd=tmp_path, check=True)
    assert elements(script.run()["ds"]) == elements(script.variables["ds"])


@pytest.mark.parametrize(
    "function",
    ["lambda x: x + calls.assign_add(1)", "lambda x: x + tf.random.uniform([], 0, 9, tf.int64, seed=1)"],
    ids=["refused", "needs a permission"],
)
def test_a_map_whose_order_matters_does_not_cost_the_others_their_patch(tmp_path, function):
    first = advice(Script(tmp_path, SCRIPT.format(function)), [20, 20, 5, 0.01])[0]
    assert (widened(first), first.needs) == (["x + 1", "x * 3"], ())
