"""Python that changes its arrays in place does not change what a new cache holds."""

import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.calls.edit import after, edited
from tfdata_doctor.calls.live import reading, replay
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.cache_fixes import AddCache

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore")]
tf = pytest.importorskip("tensorflow")

HEAD = """\
import os, random
import tensorflow as tf
def read(n):
    return tf.fill([64], n)
def mark(row):
    row[random.randrange(64)] += 1
    return row.sum()
def marked(row):
    return tf.numpy_function(mark, [row], "int64")
def both(n):
    row = read(n)
    row = tf.identity(row)
    return marked(row) + tf.cast(tf.random.uniform([]), "int64")
rows = tf.data.Dataset.range(3)
"""
SUMS = [1, 65, 129]


@pytest.mark.parametrize(
    ("lines", "share"),
    [
        ("ds = rows.map(read).map(marked)", 1),
        (
            "ds = rows.map(read).map(lambda x: tf.numpy_function(func=mark, inp=[x], Tout='int64'))",
            1,
        ),
        ("ds = rows.map(both)", 0.9),
        ("ds = rows.map(read)\nif os.environ.get('ON'):\n ds = ds.map(marked)", 1),
        ("ds = rows.map(read).map(lambda x: tf.py_function(lambda x: mark(x.numpy()), [x], 'int64'))", 1),
    ],
)
def test_each_epoch_starts_from_the_same_arrays(tmp_path, monkeypatch, lines, share):
    script = Script(tmp_path, f"{HEAD}{lines}\n")
    monkeypatch.setenv("ON", "1")
    patched = script.apply(AddCache(script.stage("map"), fixed_share=share))["ds"]
    assert "cache()" in script.text
    assert [elements(patched) for _ in range(3)] == [SUMS] * 3


@pytest.mark.parametrize(
    ("lines", "place"),
    [
        ("ds = rows.map(read).batch(1).map(lambda x: marked(x[0]))", 0),
        ("ds = rows.map(read).map(marked)", 1),
        ("ds = rows.map(read).map(tf.square)", 0),
    ],
)
def test_python_after_a_batch_before_the_cache_or_in_no_map_is_left_alone(tmp_path, lines, place):
    script = Script(tmp_path, f"{HEAD.replace('random.randrange(64)', '0')}{lines}\n")
    assert "on_copies" not in script.patch(AddCache(script.stage("map", place))).diff


def test_it_is_refused_where_the_function_cannot_be_wrapped(tmp_path):
    lines = (
        "@tf.numpy_function(Tout='int64')\ndef total(row): return mark(row)\nds = rows.map(read).map(total)"
    )
    script = Script(tmp_path, f"{HEAD}{lines}\n")
    with pytest.raises(Refused, match="could change the cache's arrays"):
        script.patch(AddCache(script.stage("map")))


def test_a_live_dataset_gets_no_such_cache(tmp_path):
    live = reading.graph_of(Script(tmp_path, f"{HEAD}ds = rows.map(read).map(marked)\n").variables["ds"])
    cached = edited(live.graph, [after(live.graph.before(live.root), "cache")])
    with pytest.raises(Refused, match="could change the cache's arrays"):
        replay.check_replayable(live, cached)
