"""A patch looks as if its author had written it, and is withheld where it would reach anything else."""

import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.errors import Refused
from tfdata_doctor.ledger import Phase, Reader
from tfdata_doctor.rules.cache_fixes import AddCache
from tfdata_doctor.rules.catalog.add_prefetch import AddPrefetch
from tfdata_doctor.rules.catalog.filter_early import DropFirst
from tfdata_doctor.rules.catalog.intra_op import OneThreadPerOp
from tfdata_doctor.rules.catalog.relax_order import Unorder
from tfdata_doctor.rules.job import JobLoop
from tfdata_doctor.rules.moves import StallFirst
from tfdata_doctor.rules.patcher import joined
from tfdata_doctor.rules.threads import Parallelize

pytestmark = pytest.mark.tensorflow
pytest.importorskip("tensorflow")

HEAD = "import tensorflow as tf\ndef f(x): return 2 * x\nds = tf.data.Dataset.range(20)\n"


def wider(script):
    return Parallelize(script.stage("map"), 4)


def skip_first(script):
    return StallFirst(script.stage("skip"), (script.stage("map"),))


def cached(script):
    return AddCache(script.stage("map"))


@pytest.mark.parametrize(
    ("fix", "before", "after"),
    [
        (wider, "ds = ds.map(f)  # slow", "ds = ds.map(f, num_parallel_calls=4)  # slow"),
        (wider, "ds = ds.map(f, 2)", "ds = ds.map(f, 4)"),
        (
            wider,
            "é = 'ß'; ds = ds.map((lambda é: é))",
            "é = 'ß'; ds = ds.map((lambda é: é), num_parallel_calls=4)",
        ),
        (
            wider,
            "ds = ds.map(\n    f,  # (slow)\n)",
            "ds = ds.map(\n    f,  # (slow)\n    num_parallel_calls=4,\n)",
        ),
        (
            wider,
            "k = dict(num_parallel_calls=1)\nds = ds.map(f, **k)",
            'k = dict(num_parallel_calls=1)\nds = ds.map(f, **{**k, "num_parallel_calls": 4})',
        ),
        (skip_first, "ds = ds.map(f).skip(3)", "ds = ds.skip(3).map(f)"),
        (
            skip_first,
            "a = ds.map(f)\nds = a.batch(2 + 2).skip(3)",
            "a = ds.skip(3 * (2 + 2)).map(f)\nds = a.batch(2 + 2)",
        ),
        (skip_first, "ds = ds.map(f)\nn = 3\nds = ds.skip(n)", "n = 3\nds = ds.skip(n)\nds = ds.map(f)"),
        (
            skip_first,
            "ds = (\n  ds\n  .map(f)  # slow\n  .skip(3)\n)",
            "ds = (\n  ds\n  .skip(3)\n  .map(f)  # slow\n)",
        ),
        (
            skip_first,
            "ds = (\n  ds\n  .map(f)\n  .skip(3)  # why\n)",
            "ds = (\n  ds\n  .skip(3)\n  .map(f)\n  # why\n)",
        ),
        (skip_first, "ds = ds.map(f)\nds = ds.skip(3)  # why", "ds = ds.skip(3).map(f)\n# why"),
        (
            cached,
            "ds = ds \\\n  .map(f) \\\n  .batch(2)",
            "ds = ds \\\n  .map(f) \\\n  .cache() \\\n  .batch(2)",
        ),
        (
            cached,
            "ds = ds \\\n  .repeat(2) \\\n  .map(f) \\\n  .batch(2)",
            "ds = ds \\\n  .map(f) \\\n  .cache() \\\n  .repeat(2) \\\n  .batch(2)",
        ),
        (cached, "ds = ds.repeat(2).map(f).batch(3)", "ds = ds.map(f).cache().repeat(2).batch(3)"),
        (cached, "if ds: ds = ds.map(f)", "if ds: ds = ds.map(f).cache()"),
    ],
)
def test_the_edit_follows_the_layout_and_keeps_the_elements(tmp_path, fix, before, after):
    script = Script(tmp_path, f"{HEAD}{before}\n")
    patched = script.apply(fix(script))
    assert script.text == f"{HEAD}{after}\n"
    assert elements(patched["ds"]) == elements(script.variables["ds"])


def test_a_file_keeps_its_mark_its_line_ends_and_its_missing_last_one(tmp_path):
    def saved(text):
        return ("\ufeff" + HEAD + text).replace("\n", "\r\n")

    script = Script(tmp_path, saved("ds = ds.map(f)\nds = ds.batch(2)").encode())
    script.apply(cached(script))
    assert script.text == saved("ds = ds.map(f)\nds = ds.cache()\nds = ds.batch(2)")


@pytest.mark.parametrize(
    ("imports", "dataset", "autotune"),
    [
        ("import tensorflow as flow", "flow.data.Dataset", "flow.data.AUTOTUNE"),
        ("import tensorflow as tf\nAUTO = tf.data.AUTOTUNE", "tf.data.Dataset", "AUTO"),
        ("from tensorflow import data", "data.Dataset", "tf.data.AUTOTUNE"),
        ("from tensorflow import data\ntf = 'taken'", "data.Dataset", "tf_2.data.AUTOTUNE"),
    ],
)
def test_tensorflow_has_the_files_own_name(tmp_path, imports, dataset, autotune):
    script = Script(tmp_path, f"{imports}\nds = {dataset}.range(4).batch(2)\n")
    assert elements(script.apply(AddPrefetch(script.stage("batch")))["ds"]) == [[0, 1], [2, 3]]
    assert script.text.endswith(f"ds = ds.prefetch({autotune})\n")


def test_a_prefetch_of_nothing_gets_a_size(tmp_path):
    script = Script(tmp_path, f"{HEAD}ds = ds.map(f).prefetch(0)\n")
    script.apply(AddPrefetch(script.stage("map")))
    assert script.text.endswith("ds.map(f).prefetch(tf.data.AUTOTUNE)\n")


def test_one_diff_changes_several_files(tmp_path):
    script = Script(
        tmp_path,
        "import tensorflow as tf\nimport loader\nds = loader.load().batch(2)\n",
        loader="import tensorflow as tf\ndef load():\n\treturn tf.data.Dataset.range(4).map(lambda x: -x)\n",
    )
    patched = script.apply(Parallelize(script.stage("map"), 4, thread_pool=6), cached(script))
    assert "num_parallel_calls=4).cache()" in (tmp_path / "loader.py").read_text()
    assert patched["ds"].options().threading.private_threadpool_size == 6
    assert elements(patched["ds"]) == [[0, -1], [-2, -3]]


SHARED = """
def prepare(ds):
    return ds.map(f, 2)
validation = prepare(ds)
ds = prepare(ds)
"""


@pytest.mark.parametrize(
    ("fix", "code", "reason"),
    [
        (lambda script: Unorder(script.stage("map", 1)), SHARED, "also builds another pipeline"),
        (
            lambda script: Unorder(script.stage("map")),
            SHARED.replace("validation = prepare(ds)", "def later(): return prepare(ds)"),
            "also builds another pipeline",
        ),
        (
            lambda script: Unorder(script.stage("map")),
            "ds = tf.data.Dataset.zip((ds.map(f, 2), ds))",
            "zip follows",
        ),
        (skip_first, "ds = ds.map(f)\nvalidation = ds.take(3)\nds = ds.skip(3)", "also used elsewhere"),
        (skip_first, "ds = ds.map(f)\nfirst = list(ds)\nds = ds.skip(3)", "also used elsewhere"),
        (skip_first, "if ds:\n  ds = ds.map(f)\nds = ds.skip(3)", "does not run in every case"),
        (skip_first, "ds = ds.map(f).filter(lambda x: x > 3).skip(3)", "changes the elements"),
        (skip_first, "g = f\nds = ds.map(g)\ng = n = 3\nds = ds.skip(n)", "n would mean something else"),
        (skip_first, "for _ in 1, 2:\n  ds = ds.map(f)\nds = ds.skip(3)", "several stages in a loop"),
        (cached, "ds = ds.shuffle(20).take(5).map(f)", "would keep the first pick"),
        (cached, "ds = ds.repeat().batch(3).map(f)", "endless repeat"),
        (cached, "ds = ds.map(lambda x: tf.random.uniform([]))", "draws random numbers"),
        (cached, "for _ in 1, 2:\n  epoch = ds.map(f)", "build it once, before the loop"),
        (wider, "v = tf.Variable(0)\nds = ds.map(lambda x: v.assign_add(1))", "updates a variable"),
        (
            wider,
            "v = tf.Variable(0)\nfor g in [f, lambda x: v.assign_add(1), f]:\n  ds = ds.map(g)",
            "updates a variable",
        ),
        (wider, "ds = ds.map(*[f])", r"passed with \*"),
    ],
)
def test_an_edit_that_would_reach_something_else_is_withheld(tmp_path, fix, code, reason):
    script = Script(tmp_path, f"{HEAD}{code}\n")
    with pytest.raises(Refused, match=reason):
        script.patch(fix(script))


def test_a_shared_helper_may_get_a_change_that_keeps_everyones_data(tmp_path):
    script = Script(tmp_path, HEAD + SHARED)
    patched = script.apply(wider(script), cached(script))
    assert elements(patched["validation"]) == elements(script.variables["validation"])


def test_a_file_that_changed_since_the_capture_gets_no_patch(tmp_path):
    script = Script(tmp_path, f"{HEAD}ds = ds.map(f)\n")
    (tmp_path / "train.py").write_text(script.text + "# later\n")
    with pytest.raises(Refused, match="has changed since the capture"):
        script.patch(wider(script))


@pytest.mark.parametrize(
    ("function", "need"),
    [
        ("f", set()),
        ("lambda x: tf.numpy_function(f, [x], tf.int64)", {"python-threads"}),
        ("lambda x: tf.random.uniform([], seed=1)", {"reorder"}),
    ],
)
def test_a_patch_says_what_must_be_allowed(tmp_path, function, need):
    script = Script(tmp_path, f"{HEAD}ds = ds.map({function})\n")
    patch = script.patch(wider(script))
    assert (patch.needs, bool(patch.conditions), patch.source) == (need, bool(need), "train.py:4")


def test_an_option_is_changed_where_the_user_sets_it(tmp_path):
    options = "options = tf.data.Options()\noptions.threading.max_intra_op_parallelism = {}  # threads\n"
    text = f"{HEAD}{options}ds = ds.map(f).with_options(options)\n"
    script = Script(tmp_path, text.format("2 * 4"))
    patched = script.apply(OneThreadPerOp(script.stage("map")))
    assert script.text == text.format(1)
    assert patched["ds"].options().threading.max_intra_op_parallelism == 1


@pytest.mark.parametrize(("pool", "others_pool"), [(2, 3), (3, 6)])
def test_a_line_that_sets_an_option_is_changed_only_if_it_counts_for_this_dataset(
    tmp_path, pool, others_pool
):
    options = "options = tf.data.Options()\noptions.threading.private_threadpool_size = 3\n"
    end = ".with_options(options)" if pool == 3 else ""
    script = Script(tmp_path, f"{HEAD}{options}other = ds.with_options(options)\nds = ds.map(f){end}\n")
    script.stage("map").parent, script.root.parameters = script.root, {"threadpool_size": pool}
    patched = script.apply(Parallelize(script.stage("map"), 6, thread_pool=6))
    pools = [patched[name].options().threading.private_threadpool_size for name in ("ds", "other")]
    assert pools == [6, others_pool]


def test_a_helper_for_two_loops_gets_one_cache_though_each_chose_another_place(tmp_path):
    helper = "def prepared(ds):\n    ds = ds.map(f)\n    return ds.map(tf.square)\n"
    script = Script(tmp_path, f"{HEAD}{helper}other, ds = prepared(ds.take(3)), prepared(ds)\n")
    early, late = (script.patch(AddCache(script.stage("map", number))).diff for number in (2, 1))
    assert early != late
    assert (joined([early, late]), joined([late, early])) == (early, late)


def test_a_loop_that_builds_branches_is_not_taken_for_one_over_epochs_when_diffs_are_joined(tmp_path):
    loop = "parts = []\nfor count in (3, 4):\n    parts.append(tf.data.Dataset.range(count).map(f))\n"
    script = Script(tmp_path, f"{HEAD}other = ds.map(tf.square)\n{loop}ds = parts[0].concatenate(parts[1])\n")
    script.job = JobLoop("training", Reader(), Phase(), 1, 3, 5, 0, rebuilt=frozenset())
    diffs = [script.patch(AddCache(script.stage("map", number))).diff for number in (0, 1)]
    assert joined(diffs).count("cache()") == 2


def test_a_map_is_not_moved_from_under_its_new_cache(tmp_path):
    script = Script(tmp_path, f"{HEAD}ds = ds.map(lambda x: (f(x), x))\nds = ds.filter(lambda x, y: y > 4)\n")
    fixes = cached(script), DropFirst(script.stage("filter"), (script.stage("map"),), 0.5)
    cache, drop_first = (script.patch(fix).diff for fix in fixes)
    assert joined([cache, drop_first]) == cache
