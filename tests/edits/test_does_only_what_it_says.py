"""Patches that once changed the data, or the script's meaning, without saying so."""

from dataclasses import replace

import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.calls import profiled
from tfdata_doctor.calls.graph import Use
from tfdata_doctor.context import CallSite
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.cache_fixes import AddCache
from tfdata_doctor.rules.catalog.fixed_shapes import FixShapes
from tfdata_doctor.rules.catalog.parallelize_pydataset import AddWorkers
from tfdata_doctor.rules.catalog.relax_order import Unorder
from tfdata_doctor.rules.catalog.shuffle_fill import ShrinkShuffle
from tfdata_doctor.rules.catalog.vectorize_map import Vectorize
from tfdata_doctor.rules.catalog.yield_batches import YieldBatches
from tfdata_doctor.rules.threads import Parallelize

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

HEAD = "import os\nimport numpy as np\nimport tensorflow as tf\nds = tf.data.Dataset.range(40)\n"


def loader(folder, arguments):
    for number in range(24):
        tf.io.write_file(f"{folder}/texts/{number % 2}/{number}.txt", str(number))
    call = f"tf.keras.utils.text_dataset_from_directory({f'{folder}/texts'!r}, {arguments[1]})"
    return f"{HEAD}{arguments[0]}\nds = {call}\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ("size, mixes = eval(os.environ['SETTINGS'])", "batch_size=size, shuffle=mixes"),
        ("given = dict(zip(['batch_size', 'shuffle'], eval(os.environ['SETTINGS'])))", "**given"),
    ],
)
def test_a_loaders_settings_stay_settings(tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("SETTINGS", "4, True")
    script = Script(tmp_path, loader(tmp_path, arguments))
    monkeypatch.setenv("SETTINGS", "6, False")
    expected = elements(script.run()["ds"])
    assert elements(script.apply(AddCache(script.stage("text_dataset_from_directory")))["ds"]) == expected
    monkeypatch.setenv("SETTINGS", "8, True")
    assert [len(labels) for _, labels in script.run()["ds"]] == [8, 8, 8]


def test_a_seeded_loader_stays_repeatable(tmp_path):
    script = Script(tmp_path, loader(tmp_path, ("", "batch_size=4, seed=3")))
    first = elements(script.apply(AddCache(script.stage("text_dataset_from_directory")))["ds"])
    assert first == elements(script.run()["ds"])


def test_a_smaller_shuffle_follows_its_setting(tmp_path):
    script = Script(tmp_path, f"{HEAD}size = 30\nds = ds.shuffle(size + 10)\n")
    script.apply(ShrinkShuffle(script.stage("shuffle"), 10))
    assert script.text.endswith("ds.shuffle(max((size + 10) // 10, 1))\n")


@pytest.mark.parametrize(("files", "is_evaluated"), [(1, False), (3, True)])
def test_no_shuffle_is_added_where_there_was_none_or_none_is_needed(tmp_path, files, is_evaluated):
    for number in range(files):
        (tmp_path / f"{number}.txt").write_text("1\n2\n3\n4\n5\n")
    code = f"ds = tf.data.Dataset.list_files({f'{tmp_path}/*.txt'!r}).flat_map(tf.data.TextLineDataset)\n"
    script = Script(tmp_path, f"{HEAD}{code}ds = ds.map(tf.strings.to_number)\n")
    after = script.apply(AddCache(script.stage("map"), is_evaluated=is_evaluated))["ds"]
    assert elements(after) == elements(after) == [1, 2, 3, 4, 5] * files


@pytest.mark.parametrize(
    "code",
    [
        "def noisy(x): return x + np.random.randint(9)",
        "from random import randint\ndef noisy(x): return x + randint(0, 9)",
        "rng = np.random.default_rng()\ndef noisy(x): return x + rng.integers(9)",
    ],
)
def test_no_cache_follows_python_that_draws(tmp_path, code):
    script = Script(
        tmp_path, f"{HEAD}{code}\nds = ds.map(lambda x: tf.numpy_function(noisy, [x], tf.int64))\n"
    )
    with pytest.raises(Refused, match="draws random numbers"):
        script.patch(AddCache(script.stage("map")))


def test_a_cache_follows_a_static_table_but_no_mutable_one(tmp_path):
    tables = "fixed = tf.keras.layers.IntegerLookup(vocabulary=[1, 2])\n"
    tables += "changing = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)\n"
    script = Script(tmp_path, f"{HEAD}{tables}ds = ds.map(fixed).map(changing.lookup)\n")
    assert script.patch(AddCache(script.stage("map"))).needs == {"cache"}
    with pytest.raises(Refused, match="table that can change"):
        script.patch(AddCache(script.stage("map", 1)))


@pytest.mark.parametrize(
    ("padding", "values"),
    [("([None], [None]), -100", {-100, 7, 8}), ("padding_values=(-1, None)", {-1, 0, 7, 8})],
)
def test_further_padding_has_the_users_values(tmp_path, padding, values):
    code = f"ds = ds.map(lambda n: (tf.fill([n + 1], 7), tf.fill([n + 1], 8))).padded_batch(4, {padding})\n"
    script = Script(tmp_path, HEAD + code)
    after = script.apply(FixShapes(script.stage("padded_batch"), 0.5))["ds"]
    assert {value for batch in elements(after) for part in batch for row in part for value in row} == values


@pytest.mark.parametrize("ignoring", ["ignore_errors()", "apply(tf.data.experimental.ignore_errors())"])
def test_nothing_is_batched_before_errors_are_ignored(tmp_path, ignoring):
    script = Script(tmp_path, f"{HEAD}ds = ds.map(lambda x: x + 1).{ignoring}.batch(4)\n")
    with pytest.raises(Refused, match="ignore_errors follows"):
        script.patch(Vectorize(script.stage("map")))


@pytest.mark.parametrize(
    "ignoring", ["ignore_errors()", "apply(\n    tf.data.experimental.ignore_errors()\n)"]
)
def test_a_map_is_batched_after_errors_were_ignored_unless_a_setting_may_ignore_more(tmp_path, ignoring):
    lines = f"{HEAD}ds = ds.{ignoring}\nds = ds.map(lambda x: x + 1).batch(4)\n"
    plain = Script(tmp_path, lines)
    assert elements(plain.apply(Vectorize(plain.stage("map")))["ds"]) == elements(plain.variables["ds"])
    script = Script(tmp_path, f"{lines}if 'SKIP_BAD' in os.environ:\n    ds = ds.{ignoring}\n")
    with pytest.raises(Refused, match="under other settings ignore_errors"):
        script.patch(Vectorize(script.stage("map")))


@pytest.mark.parametrize(
    "ignoring", ["ds = ds.ignore_errors()", "if 'SKIP_BAD' in os.environ:\n    ds = ds.ignore_errors()"]
)
def test_no_length_is_checked_before_errors_are_ignored(tmp_path, ignoring):
    """After one bad element the check would fail at each read, and the epoch would never end."""
    lines = f"{HEAD}ds = ds.prefetch(2).batch(4).map(lambda x: x + 1)\n"
    plain = Script(tmp_path, lines)
    assert b"length_checked" in bytes(plain.patch(AddCache(plain.stage("map"))).diff)
    script = Script(tmp_path, f"{lines}{ignoring}\n")
    with pytest.raises(Refused, match="ignore_errors"):
        script.patch(AddCache(script.stage("map")))


@pytest.mark.parametrize("owner", ["tf.data.Dataset", "Data", "type(ds)"])
def test_a_method_that_is_called_on_its_class_keeps_its_function(tmp_path, owner):
    script = Script(tmp_path, f"{HEAD}Data = tf.data.Dataset\nds = {owner}.map(ds, tf.negative)\n")
    script.apply(Parallelize(script.stage("map"), 2))
    assert script.text.endswith(".map(ds, tf.negative, num_parallel_calls=2)\n")


def test_a_sequential_map_keeps_its_order_under_options_that_give_it_up(tmp_path):
    options = "options = tf.data.Options()\noptions.deterministic = False\n"
    script = Script(tmp_path, f"{HEAD}{options}ds = ds.map(tf.negative).with_options(options)\n")
    assert "deterministic=True" in script.patch(Parallelize(script.stage("map"), 2)).diff


@pytest.mark.parametrize("importing", ["import tensorflow as tf", "from tensorflow import TensorSpec, data"])
def test_no_import_goes_above_the_settings_or_below_its_use(tmp_path, importing):
    prefix = "tf." if importing.startswith("import") else ""
    script = Script(
        tmp_path,
        f"""
        import os

        def main():
            os.environ.get("KERAS_BACKEND")
            {importing}
            rows = lambda: iter([1.0, 2.0, 3.0])
            ds = {prefix}data.Dataset.from_generator(rows, output_signature={prefix}TensorSpec([]))
            return ds.map(lambda x: -x)

        ds = main()
        """,
    )
    fixes = (
        YieldBatches(script.stage("from_generator")),
        Parallelize(script.stage("map"), 2, 4, autotune=True),
    )
    assert elements(script.apply(*fixes)["ds"]) == [-1, -2, -3]
    assert script.text.partition("os.environ")[0].count("import") == 1


SEVERAL_WORKERS = (
    "if 'TF_CONFIG' in os.environ:\n    strategy = tf.distribute.MultiWorkerMirroredStrategy()\n"
)


def test_workers_keep_one_order(tmp_path):
    code = "ds = ds.shuffle(40).batch(4).map(tf.negative, 2)\n"
    script = Script(tmp_path, HEAD + SEVERAL_WORKERS + code)
    with pytest.raises(Refused, match="each worker would get another order"):
        script.patch(Unorder(script.stage("map")))
    assert "cached_and_reshuffled(4, seed=0)" in script.patch(AddCache(script.stage("map"))).diff


def test_a_distribution_still_sees_the_batch_size(tmp_path):
    from tensorflow.python.data.experimental.ops.distribute import compute_batch_size

    code = "ds = ds.map(tf.negative).batch(8)\n"
    code += "tf.distribute.OneDeviceStrategy('CPU:0').experimental_distribute_dataset(ds)\n"
    script = Script(tmp_path, f"{HEAD}{SEVERAL_WORKERS}{code}")
    after = script.apply(Vectorize(script.stage("map")))["ds"]
    assert (int(compute_batch_size(after)), elements(after)) == (8, elements(script.variables["ds"]))


@pytest.mark.skipif(not hasattr(tf.keras.utils, "PyDataset"), reason="Keras 2 has no `workers` there")
@pytest.mark.parametrize(("steps", "is_safe"), [(None, True), (4, True), (3, False)])
def test_a_pydataset_gets_no_workers_if_its_passes_are_cut_short(tmp_path, steps, is_safe):
    script = Script(
        tmp_path,
        f"""
        import keras
        import numpy as np
        class Batches(keras.utils.PyDataset):
            def __len__(self): return 4
            def __getitem__(self, index): return np.ones((2, 1)), np.ones((2, 1))
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(Batches(), steps_per_epoch={steps}, verbose=0)
        """,
    )
    made = script.stage("PyDataset")
    fix = AddWorkers(made, made.sites[0], 4, 0)
    if is_safe:
        assert "Batches(workers=4)" in script.patch(fix).diff
    else:
        with pytest.raises(Refused, match="repeat and skip batches"):
            script.patch(fix)


@pytest.mark.skipif(not hasattr(tf.keras.utils, "PyDataset"), reason="Keras 2 has no `workers` there")
@pytest.mark.parametrize(
    "made",
    ["Batches(2)", "Batches(0)", "[Batches(2)][0]", "ImageDataGenerator().flow(np.ones((4, 2, 2, 1)))"],
)
def test_a_pydataset_that_takes_no_workers_gets_them_once_it_is_made(tmp_path, made):
    script = Script(
        tmp_path,
        f"""
        import keras
        import numpy as np
        from tensorflow.keras.preprocessing.image import ImageDataGenerator
        class Batches(keras.utils.PyDataset):
            def __init__(self, size): self.size = size and super().__init__()
            def __getitem__(self, index): ...
        batches = {made}  # the data
        """,
    )
    stage = script.stage("PyDataset")
    batches = script.apply(AddWorkers(stage, stage.sites[0], 12, 0))["batches"]
    assert (batches.workers, batches.max_queue_size, stage.sites[0].line) == (12, 12, 7)


@pytest.mark.skipif(not hasattr(tf.keras.utils, "PyDataset"), reason="Keras 2 has no `workers` there")
@pytest.mark.parametrize(
    ("taken", "passed", "given", "is_in_the_call"),
    [
        ("**more", "**more", "1, 2", True),
        ("**more", "**more", "*[1, 2], workers=1", True),
        ("workers=1", "workers=workers", "1, 2", False),
        ("workers=1, **more", "workers=workers, **more", "1, 2, 1", False),
        ("**more", "max_queue_size=3, **more", "1, 2", False),
    ],
)
def test_a_pydataset_gets_workers_whatever_else_it_is_given(tmp_path, taken, passed, given, is_in_the_call):
    script = Script(
        tmp_path,
        f"""
        import keras
        class Batches(keras.utils.PyDataset):
            def __init__(self, x, y, {taken}): super().__init__({passed})
            def __getitem__(self, index): ...
        batches = Batches({given})
        """,
    )
    stage = script.stage("PyDataset")
    batches = script.apply(AddWorkers(stage, stage.sites[0], 12, 0))["batches"]
    assert (batches.workers, batches.max_queue_size) == (12, 12)
    assert ("workers=12" in script.text) == is_in_the_call


def test_the_diff_of_a_link_names_its_file(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "train.py").symlink_to("src/real.py")
    script = Script(tmp_path, f"{HEAD}ds = ds.map(tf.negative)\n")
    script.apply(Parallelize(script.stage("map"), 2))
    assert (tmp_path / "train.py").is_symlink()
    assert "num_parallel_calls" in (tmp_path / "src/real.py").read_text()


def test_the_text_that_an_earlier_release_stored_for_an_element_is_read(tmp_path):
    code = "ds = ds.map(lambda x: ({'a': tf.ones([2, 3]), 'b': x}, 'text', [x, x]))\n"
    code += "ds = ds.map(lambda a, b, c: a)\n"
    stored = {0: "({a: float32[2,3], b: int64[]}, string[], int64[2])", 1: "{a: float32[2,3], b: int64[]}"}
    script = Script(tmp_path, HEAD + code)
    for number, text in stored.items():
        (old,) = profiled.stored([CallSite("map", "map", "train.py", 1, spec=text)], Use())
        assert old.element == replace(script.stage("map", number).sites[0].element, types=())
