"""Caches for records whose files repeat, are shuffled or are shared out."""

from collections import Counter

import pytest

from tests.edits.scripts import Script, elements
from tests.edits.test_inside_functions import advised, applied
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.cache_fixes import AddCache

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

HEAD = """\
import tensorflow as tf
def files(): return tf.data.Dataset.list_files({pattern!r})
def parse(record): return tf.fill([1000], tf.strings.to_number(record))
"""
REPEATED = """\
ds = files().repeat({count})
ds = ds.interleave({read}, 2)
ds = ds.with_options(tf.data.Options())
ds = ds.shuffle(16)
ds = ds.map(parse)
"""


def reading(folder, lines, compression=""):
    for file in range(4):
        with tf.io.TFRecordWriter(str(folder / f"{file}.records"), compression) as writer:
            for number in range(10):
                writer.write(f"{10 * file + number:05000}".replace("0" * 4990, " " * 4990))
    return Script(folder, HEAD.format(pattern=str(folder / "*.records")) + lines)


def cache_for(script, **facts):
    return advised("cache", script, script.stage("map"), {"Fill": 0.9}, **facts)


def numbers(dataset):
    return [int(row[0]) for row in elements(dataset, 200)]


def test_the_repeat_of_files_moves_behind_a_cache_that_is_known_to_fit(tmp_path):
    script = reading(tmp_path, REPEATED.format(count=3, read="tf.data.TFRecordDataset"))
    finding = cache_for(script)
    after = applied(script, finding)
    assert finding.settings["bytes"] == 40 * 4000
    assert script.text.index("cache()") < script.text.index("repeat(3)") < script.text.index("shuffle(16)")
    assert Counter(numbers(after["ds"])) == dict.fromkeys(range(40), 3)
    assert numbers(after["ds"]) != numbers(after["ds"])


def test_a_repeat_counts_also_if_the_window_has_no_event_of_it(tmp_path):
    script = reading(tmp_path, "ds = files().repeat().map(lambda name: parse(tf.as_string(tf.size(name))))\n")
    script.stage("map").inputs = []
    assert ".cache()" in cache_for(script).patch


def test_endless_records_that_do_not_fit_get_no_cache_in_memory(tmp_path):
    script = reading(tmp_path, REPEATED.format(count="", read="tf.data.TFRecordDataset"))
    finding = cache_for(script, memory_available_bytes=100_000)
    assert ("does not fit in memory" in finding.advice, finding.patch) == (True, None)


@pytest.mark.parametrize("kind", ["GZIP", "ZLIB"])
def test_compressed_records_are_counted_too(tmp_path, kind):
    read = f"lambda name: tf.data.TFRecordDataset(name, {kind!r})"
    finding = cache_for(reading(tmp_path, REPEATED.format(count="", read=read), kind))
    assert (finding.settings["bytes"], ".cache()" in finding.patch) == (40 * 4000, True)


def test_endless_records_that_cannot_be_counted_get_only_a_table_with_a_limit(tmp_path):
    lines = REPEATED.format(count="", read="tf.data.TFRecordDataset")
    uncounted = "files().concatenate(files())"
    patch = cache_for(reading(tmp_path, lines.replace("files()", uncounted))).patch
    assert ("most_gb=" in patch, ".cache()" in patch) == (True, False)


@pytest.mark.parametrize(("repeat", "is_cached"), [("", True), (".repeat()", False)])
def test_a_file_that_repeats_without_end_is_never_cached(tmp_path, repeat, is_cached):
    lines = f"ds = files().interleave(lambda name: tf.data.TFRecordDataset(name).shard(1, 0){repeat}, 2)\n"
    script = reading(tmp_path, lines + "ds = ds.map(parse)\n")
    inner, outer = script.stage("repeat" if repeat else "shard", -1), script.stage("interleave", -1)
    script.root.inputs, inner.inner, inner.parent = [script.stage("map")], True, outer  # as in a trace
    outer.inputs.append(inner)
    assert (".cache()" in cache_for(script).patch) == is_cached


SHARDED = """\
def make(workers, worker):
    ds = files().shard(workers, worker).flat_map(tf.data.TFRecordDataset)
    ds = ds.map(parse)
    return ds
ds = make({workers}, 0)
"""


def test_a_shard_of_shuffled_files_is_cached_only_while_it_holds_them_all(tmp_path):
    script = reading(tmp_path, SHARDED.format(workers=1))
    after = script.apply(AddCache(script.stage("map")))
    first, second = (numbers(after["ds"]) for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == [*range(40)]
    half = after["make"](2, 0)
    assert {number for _ in range(30) for number in numbers(half)} == {*range(40)}
    for file in tmp_path.glob("*.records"):
        file.unlink()
    assert len(numbers(after["ds"])) == 40


def test_one_of_several_shards_of_shuffled_files_is_not_cached(tmp_path):
    script = reading(tmp_path, SHARDED.format(workers=2))
    with pytest.raises(Refused, match="first pick"):
        script.patch(AddCache(script.stage("map")))


ZIPPED = """\
other = tf.data.Dataset.list_files({pattern!r}{seed}).flat_map(tf.data.TFRecordDataset)
ds = tf.data.Dataset.list_files({pattern!r}{seed}).flat_map(tf.data.TFRecordDataset)
ds = tf.data.Dataset.zip(ds.map(parse).repeat(), other.repeat())
"""


def zipped(folder, seed="", first=""):
    return reading(folder, first + ZIPPED.format(pattern=str(folder / "*.records"), seed=seed))


def test_a_branch_that_is_paired_at_random_may_be_cached(tmp_path):
    script = zipped(tmp_path)
    after = script.apply(AddCache(script.stage("map")))
    rows = numbers(after["ds"].map(lambda row, _: row))
    first, second = rows[:40], rows[40:80]
    assert first != second
    assert sorted(first) == sorted(second) == [*range(40)]


@pytest.mark.parametrize(
    ("seed", "first"),
    [(", seed=1", ""), (", True, 1", ""), (", seed=None", ""), ("", "def again(): tf.random.set_seed(1)\n")],
)
def test_branches_that_a_seed_may_keep_in_step_keep_their_order(tmp_path, seed, first):
    script = zipped(tmp_path, seed, first)
    with pytest.raises(Refused, match="zip follows"):
        script.patch(AddCache(script.stage("map")))


def test_branches_of_one_cached_shuffle_keep_their_order(tmp_path):
    lines = "rows = files().flat_map(tf.data.TFRecordDataset).cache()\n"
    script = reading(tmp_path, lines + "ds = tf.data.Dataset.zip(rows.map(parse).repeat(), rows.repeat())\n")
    with pytest.raises(Refused, match="zip follows"):
        script.patch(AddCache(script.stage("map")))
