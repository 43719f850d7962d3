"""Where no `cache()` fits among the stages, the map keeps its own results, and the data stays as it is."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from tests.edits.scripts import Script, elements
from tests.edits.test_inside_functions import HEAD as PHOTOS
from tests.edits.test_inside_functions import advised, applied, case_of
from tfdata_doctor.calls.live.elements import size_in_bytes
from tfdata_doctor.collect.sizes import outline_of
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.cache_fixes import AddCache
from tfdata_doctor.rules.catalog import cache
from tfdata_doctor.rules.element_cache import CacheByElement
from tfdata_doctor.rules.patcher import joined
from tfdata_doctor.rules.rule import CannotTell
from tfdata_doctor.trials.script import buffers
from tfdata_doctor.trials.script.sampling import sample_of

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore")]
tf = pytest.importorskip("tensorflow")

HEAD = """\
import tensorflow as tf
calls = []
def rows(): return tf.data.Dataset.range(12)
def count(number):
    calls.append(int(number))
    return number * 2
def load(number):
    return tf.ensure_shape(tf.numpy_function(count, [number], tf.int64), [])
def prepared(ds, size=4):
    return ds.map(load).batch(size)
"""


def patched(tmp_path, lines, most_bytes=1e9, **form):
    script = Script(tmp_path, HEAD + lines + "\n")
    return script.variables, script.apply(CacheByElement(script.stage("map"), most_bytes=most_bytes, **form))


@pytest.mark.parametrize(
    "source",
    [
        "rows().shuffle(12, seed=1)",
        "rows().shuffle(12, seed=1).repeat()",
        "rows().shuffle(12, seed=1).take(8)",
        "rows().apply(tf.data.experimental.shuffle_and_repeat(12, seed=1))",
        "tf.data.Dataset.range(3).shuffle(3, seed=1).repeat().flat_map(lambda n: rows().shard(3, n))",
    ],
)
def test_each_caller_keeps_its_order_and_each_element_is_made_once(tmp_path, source):
    lines = f"ds = prepared({source})\nother = prepared(rows())\ndef test(): return prepared(rows(), 1)"
    before, after = patched(tmp_path, lines)
    assert elements(after["ds"].repeat(3), 9) == elements(before["ds"].repeat(3), 9)
    assert sorted(after["calls"]) == sorted(set(before["calls"])) != sorted(before["calls"])
    assert elements(after["other"]) == elements(before["other"])


@pytest.mark.parametrize(
    "result",
    [
        "x, 1, 'text', None",
        "[x, [x, x]]",
        "{'b': tf.ragged.range([x]), 'a': tf.sparse.from_dense([x, 0])}",
        "tf.cast(tf.range(x), tf.float16), tf.strings.substr('abc', 0, tf.cast(x, tf.int32))",
    ],
)
def test_any_result_comes_back_as_it_was(tmp_path, result):
    lines = f"def make(row):\n    x = row['x'] = row['n'] + 1\n    return {result}\n"
    lines += "ds = tf.data.Dataset.from_tensor_slices({'n': [0, 1, 2], 'name': ['', 'a', 'b']}).map(make)"
    before, after = patched(tmp_path, lines)
    assert after["ds"].element_spec == before["ds"].element_spec
    parts = [
        [np.asarray(part).tolist() for one in ds for part in tf.nest.flatten(one, True) if part is not None]
        for ds in (before["ds"], after["ds"], after["ds"])
    ]
    assert parts[0] == parts[1] == parts[2]


def test_the_random_part_of_a_function_stays_fresh(tmp_path):
    lines = "def noisy(n):\n    x = load(n)\n    return tf.cast(x, 'float32') + tf.random.uniform([])\n"
    _, after = patched(tmp_path, lines + "ds = rows().repeat().map(noisy, 2).batch(12)", fixed_share=0.9)
    first, second = elements(after["ds"], 2)
    assert [*map(int, first)] == [*map(int, second)] == [*range(0, 24, 2)]
    assert (first != second, len(after["calls"])) == (True, 12)


def test_past_its_limit_it_keeps_no_more_and_is_still_right(tmp_path):
    before, after = patched(tmp_path, "ds = prepared(rows())", most_bytes=100)
    assert elements(after["ds"]) == elements(after["ds"]) == elements(before["ds"])
    assert 12 < len(after["calls"]) < 24


def test_a_strategy_can_read_it(tmp_path):
    _, after = patched(tmp_path, "ds = prepared(rows().repeat(2))")
    shared = tf.distribute.MirroredStrategy(["CPU"]).experimental_distribute_dataset(after["ds"])
    assert ([int(batch[0]) for batch in shared], len(after["calls"])) == ([0, 8, 16] * 2, 12)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("ds = rows().map(lambda x: tf.random.uniform([]))", "draws random numbers"),
        ("size = tf.Variable(1)\nds = rows().map(lambda x: size + 1)", "reads a variable"),
        ("ds = rows().shuffle(12).batch(2).map(lambda x: x + 1)", "none would be found again"),
        ("ds = rows().repeat().enumerate().map(lambda n, x: x + n)", "none would be found again"),
        ("ds = prepared(rows()).cache()", "a cache follows"),
        ("ds = rows().map(lambda x: rows())", "elements are datasets"),
        ("ds = prepared(rows())\nstate = tf.train.Checkpoint(place=iter(ds))", "saved with an iterator"),
        ("ds = prepared(rows())\nshared = 'MultiWorkerMirroredStrategy'", "other workers"),
        (
            "def make(how): return rows().map(how)\nds = make(load)\ndef test(other): return make(other)",
            "also builds another pipeline",
        ),
        (
            "NOISY = False\ndef make(x):\n    if NOISY:\n        x = tf.random.uniform([])\n    return x\n"
            "ds = rows().map(make)",
            "under other settings",
        ),
    ],
)
def test_it_is_refused_where_it_could_change_the_data_or_gain_nothing(tmp_path, lines, reason):
    with pytest.raises(Refused, match=reason):
        patched(tmp_path, lines)


@pytest.mark.parametrize("fix", [AddCache, CacheByElement])
@pytest.mark.parametrize(
    ("body", "is_handed_in"),
    [
        ("return rows().map(lambda x: tf.py_function(how, [x], tf.int64))", True),
        ("return rows().map(functools.partial(how))", True),
        ("def both(x): return how(load(x))\n    return rows().map(both)", True),
        ("chosen = how or load\n    return rows().map(chosen)", True),
        ("def f(x):\n        for g in [how]: x = g(x)\n        return x\n    return rows().map(f)", True),
        ("def both(x): return load(x) * size\n    return rows().map(both)", False),
        ("return rows().map(lambda x: tf.add(x, size))", False),
    ],
)
def test_no_cache_holds_a_function_that_an_unseen_caller_may_hand_in(tmp_path, fix, body, is_handed_in):
    lines = f"import functools\ndef make(how, size):\n    {body}\n"
    lines += "ds = make(load, 2)\ndef test(other): return make(other, 1)\n"
    script = Script(tmp_path, HEAD + lines)
    with pytest.raises(Refused, match="another pipeline") if is_handed_in else contextlib.nullcontext():
        assert elements(script.apply(fix(script.stage("map")))["ds"]) == elements(script.variables["ds"])


def test_it_is_refused_if_the_maps_input_was_not_recorded(tmp_path):
    script = Script(tmp_path, HEAD + "ds = prepared(rows())\n")
    sites = (replace(site, inputs=()) for site in script.context.sites if site.api == "map")
    script.context = replace(script.context, sites=tuple(sites))
    with pytest.raises(Refused, match="one input"):
        script.patch(CacheByElement(script.stage("map"), most_bytes=1e9))


def test_a_jobs_diff_has_a_plain_cache_in_place_of_a_table(tmp_path):
    script = Script(tmp_path, HEAD + "ds = prepared(rows())\n")
    table, plain = (script.patch(fix(script.stage("map"))).diff for fix in (CacheByElement, AddCache))
    assert joined([table, plain]) == joined([plain, table]) == plain


def test_a_jobs_diff_keeps_a_table_beside_a_cache_that_serves_only_validation(tmp_path):
    lines = "validation = prepared(rows()).batch(2)\nds = prepared(rows())\n"
    script = Script(tmp_path, HEAD + lines)
    table = script.patch(CacheByElement(script.stage("map", 1), most_bytes=1e9)).diff
    plain = script.patch(AddCache(script.stage_of(script.variables["validation"]), is_evaluated=True)).diff
    both = joined([table, plain])
    assert (both.count("map(cached_by_element("), both.count(".cache()")) == (1, 1)


def test_a_trial_sees_the_draws_that_it_would_freeze(tmp_path):
    hidden = "import time\ndef count(_): return time.perf_counter_ns()\n"
    before, after = patched(tmp_path, hidden + "ds = prepared(rows().shuffle(12))")
    assert [sample_of(one["ds"], None, 0).frozen_stages for one in (before, after)] == [0, 1]


def test_a_trial_fills_a_part_and_times_only_look_ups(tmp_path, monkeypatch):
    monkeypatch.setattr(buffers, "_FILL_S", 0)
    _, after = patched(tmp_path, "ds = prepared(tf.data.Dataset.range(1000).shuffle(9).repeat())")
    (fill,), _ = buffers.prepare(after["ds"])
    each = size_in_bytes(tf.constant(0, tf.int64))
    assert (fill.size, fill.is_counted, 0 < fill.part < 10) == (1000 * each, True, True)
    assert len(elements(buffers.with_stand_ins(after["ds"]), 50)) == 50
    assert len(after["calls"]) < 200


SHARED = "def prepared(ds):\n    return ds.map(decode).batch(2)\nother = prepared(photos())\n"


def test_it_is_advised_only_where_a_plain_cache_does_not_fit(tmp_path):
    script = Script(tmp_path, f"{PHOTOS}ds = photos().shuffle(8).map(decode)\n")
    assert "cached_by_element" not in advised("cache", script, script.stage("map"), {"DecodePng": 0.9}).patch


def test_its_advice_needs_no_other_order_and_is_not_given_twice(tmp_path):
    script = Script(tmp_path, f"{PHOTOS}{SHARED}ds = prepared(photos().shuffle(8).repeat())\n")
    script.root.inputs = script.root.inputs[1:]
    finding = advised("cache", script, script.stage("map", 1), {"DecodePng": 0.9})
    assert (finding.needs, finding.predicted_speedup > 5) == (("cache",), True)
    assert outline_of(applied(script, finding)["ds"]).caches
    assert "ds.map(cached_by_element(decode, most_gb=7)).batch(2)" in script.text
    again = Script(tmp_path, script.text)
    (answer,) = cache.check(case_of(again, again.stage("map", 1), {"DecodePng": 0.9}))
    assert isinstance(answer, CannotTell)


def test_it_is_not_advised_where_a_look_up_would_cost_about_as_much(tmp_path):
    script = Script(tmp_path, f"{PHOTOS}{SHARED}ds = prepared(photos().shuffle(8).repeat())\n")
    script.root.inputs = script.root.inputs[1:]
    case = case_of(script, mapping := script.stage("map", 1), {"DecodePng": 0.9})
    mapping.inputs[0].element_bytes = 80_000_000  # 16 ms to hash, where the function takes 40.
    (advice,) = cache.check(case)
    assert not isinstance(advice.fix, CacheByElement)
