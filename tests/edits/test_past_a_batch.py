"""Caches after a map of batches, whose shuffled rows must be dealt again."""

import pytest

from tests.described import MS
from tests.edits.scripts import Script, elements
from tests.edits.test_inside_functions import HEAD, advised, applied, case_of
from tfdata_doctor.errors import Refused
from tfdata_doctor.ledger import Phase, Reader
from tfdata_doctor.pipeline.stage import Cost
from tfdata_doctor.rules import engine
from tfdata_doctor.rules.cache_fixes import AddCache
from tfdata_doctor.rules.catalog import cache
from tfdata_doctor.rules.job import JobLoop

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

BATCHED = (
    HEAD + "ds = photos(24).map(lambda n: n + 1).shuffle(24).batch(4{whole})\nds = ds.map(lambda x: {rows})\n"
)


@pytest.mark.parametrize(("later_ms", "place"), [(20, 1), (2, 0)])
def test_a_cache_goes_past_a_batch_for_much_work(tmp_path, later_ms, place):
    script = Script(tmp_path, BATCHED.format(whole="", rows="x * 2"))
    case = case_of(script, script.stage("map"), {})
    script.stage("map", 1).cost = Cost(own_ns=later_ms * MS, function_calls=1, function_ns=later_ms * MS)
    (best,) = (one for one in engine.ranked(case)[0] if one.rule.id == "cache")
    assert best.advice.stage is script.stage("map", place)
    after = applied(script, engine.finding(case, best))["ds"]
    first, second = ({frozenset(batch) for batch in elements(after)} for _ in range(2))
    assert first != second
    assert set().union(*first) == set().union(*second) == {*range(2, 50, 2)}


@pytest.mark.parametrize("whole", ["", ", drop_remainder=True"])
@pytest.mark.parametrize(
    "rows",
    [
        "tf.sequence_mask(x)",
        "tf.ragged.range(x).to_tensor()",
        "tf.cast(x, tf.float32) - tf.reduce_mean(tf.cast(x, tf.float32))",
        "x[:, None] * x[None]",
        "x + tf.reverse(x, [0])",
        "x + tf.roll(x, 1, 0)",
        "tf.repeat(x, 2)",
    ],
)
def test_rows_that_depend_on_their_batch_are_not_dealt_again(tmp_path, whole, rows):
    script = Script(tmp_path, BATCHED.format(whole=whole, rows=rows))
    with pytest.raises(Refused, match="dealt again"):
        script.patch(AddCache(script.stage("map", 1)))


@pytest.mark.parametrize(("steps", "is_whole"), [(2, True), (1, False)])
def test_repeated_validation_is_cached_whole_if_its_steps_read_all_of_it(tmp_path, steps, is_whole):
    script = Script(tmp_path, f"{HEAD}ds = photos().map(decode).batch(4).repeat().prefetch(1)\n")
    job = JobLoop("validation", Reader(), Phase(8, 0.04, 0.32), 0.36, 2, steps, 0)
    script.stage("prefetch").asynchronous = True
    (advice,) = cache.check(case_of(script, script.stage("map"), {"DecodePng": 0.9}, job))
    assert (type(advice.fix) is AddCache) == is_whole


@pytest.mark.parametrize(
    ("before", "after", "written"),
    [
        ("", ".take(3)", ".take(3).cache()"),
        ("", ".skip(3)", ".skip(3).cache()"),
        (".filter(lambda n: n > 2)", ".prefetch(2).take(3)", ".batch(4).take(3).cache().prefetch(2)"),
        (".shuffle(24, 1, False)", ".take(3)", ".take(3).cache()"),
        (".shuffle(24, 1)", ".take(3)", "cached_by_element"),
    ],
)
def test_a_cache_follows_a_pick_of_batches_that_are_the_same_in_each_epoch(tmp_path, before, after, written):
    script = Script(tmp_path, f"{HEAD}ds = photos(24){before}.map(lambda n: n + 1).batch(4){after}\n")
    patched = applied(script, advised("cache", script, script.stage("map"), {}))["ds"]
    assert written in script.text.replace("\nds = ds.", ".")
    assert [elements(patched) for _ in "ab"] == [elements(script.variables["ds"]) for _ in "ab"]
