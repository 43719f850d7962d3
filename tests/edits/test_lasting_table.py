"""Where a dataset must be built anew for each epoch, a table of results outlasts it."""

import textwrap

import pytest

from tests.edits.scripts import Script
from tfdata_doctor.calls.recording import description
from tfdata_doctor.errors import Refused
from tfdata_doctor.ledger import Phase, Reader
from tfdata_doctor.rules.element_cache import CacheByElement, CacheDecoding
from tfdata_doctor.rules.job import JobLoop

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore")]
tf = pytest.importorskip("tensorflow")

SCRIPT = """\
import random
import tensorflow as tf
def write(value):
    for name in names:
        with open(name, "wb") as file:
            file.write(tf.io.encode_png(tf.fill((2, 2, 1), tf.cast(value + int(name[-1]), "uint8"))).numpy())
names, epochs, scale, shifts = [f"{{__file__}}{{n}}" for n in range(6)], [], 1, tf.zeros(200, "int32")
def decode(name):
    pixels = tf.io.decode_png(tf.io.read_file(name), 1)
    return tf.cast(pixels[0, 0, 0], "int32")
def load(name):
    value = decode(name)
    if value > 0:
        value *= scale
    return value + shifts[0]
def build(files, function=load):
    return tf.data.Dataset.from_tensor_slices(files).map({function}).batch(4)
def read(batches):
    epochs.append([int(value) for batch in batches for value in batch])
def train(count):
    for epoch in range(count):
        random.Random(epoch).shuffle(names)
{body}
write(0)
train(3)
"""
INLINE = "read(tf.data.Dataset.from_tensor_slices(names).map(load).batch(4))"
forms = pytest.mark.parametrize("fix", [CacheByElement, CacheDecoding])


def patched(folder, fix, body="read(build(names))", function="load", builds="reordered"):
    script = Script(folder, SCRIPT.format(body=textwrap.indent(body, " " * 8), function=function))
    rebuilt = frozenset((site.file, site.line) for site in script.context.sites)
    script.job = JobLoop("training", Reader(), Phase(), 1, 3, 2, 0, rebuilt=rebuilt, builds=builds)
    return script.variables, script.apply(fix(script.stage("map"), most_bytes=1e9))["train"].__globals__


@forms
@pytest.mark.parametrize("body", ["read(build(names))", INLINE])
def test_each_epoch_keeps_its_order_and_no_file_is_read_again(tmp_path, fix, body):
    before, after = patched(tmp_path, fix, body)
    assert after["epochs"] == before["epochs"]
    assert len(set(map(tuple, after["epochs"]))) == 3
    after["write"](100)
    after["train"](1)
    assert sorted(after["epochs"][-1]) == [*range(6)]


@forms
def test_a_setting_or_a_tensor_that_changes_between_builds_is_followed(tmp_path, fix):
    _, after = patched(tmp_path, fix)
    for change, values in (
        ({"scale": 2}, range(0, 12, 2)),
        ({"shifts": tf.ones(200, "int32")}, range(1, 12, 2)),
    ):
        after.update(change)
        after["train"](1)
        assert sorted(after["epochs"][-1]) == [*values]


def test_each_caller_gets_the_results_of_its_own_function(tmp_path):
    body = "read(build(names))\nread(build(names, lambda name: -decode(name)))"
    before, after = patched(tmp_path, CacheByElement, body, "function")
    assert after["epochs"] == before["epochs"]


@pytest.mark.parametrize(
    "parts",
    [
        {"builds": "other"},
        {"body": "read(build(names))\nif epoch == 50:\n    tf.io.write_file(names[0], '')"},
        {"function": "lambda name: tf.numpy_function(len, [name], 'int64')"},
    ],
)
def test_it_is_refused_where_nothing_would_be_found_again_or_a_file_may_change(tmp_path, parts):
    with pytest.raises(Refused, match="each epoch builds the dataset"):
        patched(tmp_path, CacheByElement, **parts)


@pytest.mark.parametrize("kind", [int, str])
def test_the_same_rows_in_another_order_are_told_from_other_rows(kind):
    orders = ([1, 2, 3], [3, 1, 2], [1, 2, 4])
    datasets = (tf.data.Dataset.from_tensor_slices(([0.5] * 3, [*map(kind, rows)])) for rows in orders)
    first, reordered, other = (description.site_of(one).call.members for one in datasets)
    assert first == reordered != other
