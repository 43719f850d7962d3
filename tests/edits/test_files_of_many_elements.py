"""A flat_map or an interleave whose own function is slow, and makes several elements of each file."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tests import described
from tests.described import MS
from tests.edits.scripts import Script, elements
from tfdata_doctor.errors import Refused
from tfdata_doctor.ledger import Phase, Reader
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.pipeline.stage import Cost, Function
from tfdata_doctor.rules import engine
from tfdata_doctor.rules.cache_fixes import AddCache
from tfdata_doctor.rules.job import JobLoop
from tfdata_doctor.rules.rule import Case

pytestmark = pytest.mark.tensorflow
pytest.importorskip("tensorflow")

SCRIPT = """
import numpy as np
import tensorflow as tf
reads = []
def read(number):
    reads.append(number)
    return np.arange(4) + 10 * number{drawn}
def frames(number):
    clip = tf.ensure_shape(tf.numpy_function(read, [number], tf.int64), [4])
    return tf.data.Dataset.from_tensor_slices(clip)
ds = tf.data.Dataset.range(12){before}.flat_map(frames){after}
"""


def script_of(folder, before="", after=".shuffle(8).batch(2)", drawn=""):
    return Script(folder, SCRIPT.format(before=before, after=after, drawn=drawn))


def cache_advice(script):
    slow, ops = script.stage("flat_map"), {"PyFunc": 40.0 * MS * described.STEPS}
    slow.function = Function(described.every_step(40), np.full(described.STEPS, 40.0 * MS), ops=ops)
    slow.cost = Cost(own_ns=40 * MS, calls=2, function_calls=0.5, function_ns=40 * MS)
    slow.wait_ns, slow.wait_share, slow.element_bytes = MS, 1.0, 8
    context = replace(script.context, cores=1, memory_available_bytes=10**10)
    pipeline = described.pipeline(described.prefetched(script.stage("batch", -1)), 45, 40, context=context)
    job = JobLoop("training", Reader(), Phase(72, 0.36, 2.88), 3.24, 3, 24, 0)
    case = Case(pipeline, Forecast(pipeline), job)
    return next((engine.finding(case, one) for one in engine.ranked(case)[0] if one.rule.id == "cache"), None)


@pytest.mark.parametrize("before", ["", ".shuffle(12)"])
def test_a_cache_follows_it_and_each_file_is_read_once(tmp_path, before):
    script = script_of(tmp_path, before)
    found = cache_advice(script)
    assert found.predicted_speedup == pytest.approx(9, rel=0.02)
    subprocess.run(["patch", "-p1", "-s"], input=bytes(found.patch), cwd=tmp_path, check=True)
    after = script.run()
    first, second = (np.ravel(elements(after["ds"])).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == sorted(np.ravel(elements(script.variables["ds"])))
    assert (first != second, len(after["reads"])) == (True, 12)


def test_one_that_draws_is_not_told_to_cache(tmp_path):
    assert cache_advice(script_of(tmp_path, drawn=" + np.random.randint(3)")) is None


def test_frames_that_a_batch_makes_a_clip_of_are_not_shuffled_apart(tmp_path):
    script = script_of(tmp_path, ".shuffle(12)", ".batch(4).shuffle(5).batch(2)")
    clips = np.reshape(elements(script.apply(AddCache(script.stage("flat_map")))["ds"]), (-1, 4))
    assert sorted(clips.tolist()) == [[10 * number + frame for frame in range(4)] for number in range(12)]


def test_clips_that_nothing_shuffles_later_get_no_cache(tmp_path):
    script = script_of(tmp_path, ".shuffle(12)", ".batch(4).batch(2)")
    with pytest.raises(Refused, match="batched again"):
        script.patch(AddCache(script.stage("flat_map")))


@pytest.mark.parametrize(
    ("before", "after", "is_said"),
    [
        (".shuffle(12)", ".batch(4)", True),
        (".shuffle(12)", ".shuffle(8).batch(4)", False),
        ("", ".batch(4)", False),
    ],
)
def test_a_patch_says_so_if_it_parts_the_elements_of_a_file(tmp_path, before, after, is_said):
    script = script_of(tmp_path, before, after)
    conditions = script.patch(AddCache(script.stage("flat_map"))).conditions
    assert ("the elements of one file need not stay together" in conditions) == is_said
