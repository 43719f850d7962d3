"""Pipelines in classes and shared helpers, with prints and previews between their stages."""

import re
import shutil

import numpy as np
import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.collect.sizes import outline_of
from tfdata_doctor.errors import Refused
from tfdata_doctor.ledger import Phase, Reader
from tfdata_doctor.rules.cache_fixes import AddCache
from tfdata_doctor.rules.catalog.vectorize_map import Vectorize
from tfdata_doctor.rules.job import JobLoop

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

HEAD = "import tensorflow as tf\n"
FEEDER = """\
class Feeder:
    def __init__(self, training):
        self.training = training
        self.ds = tf.data.Dataset.range(24)
        if training:
            self.ds = self.ds.shuffle(24, seed=1)
        {between}
        self.ds = self.ds.map(self.load, num_parallel_calls=2)
        self.ds = self.ds.batch(4)

    def load(self, number):
        row = tf.cast(number, tf.float32) * tf.ones([1, 2, 1])
        if self.training:
            row = tf.image.random_brightness(row, 0.4)
        return row
train, validation = Feeder(True).ds, Feeder(False).ds
"""


def numbers(dataset):
    return [row[0][0][0] for batch in elements(dataset) for row in batch]


@pytest.mark.parametrize("between", ["", "print(len(self.ds), self.ds)", "self.count = len(self.ds)"])
def test_a_class_that_builds_both_splits_caches_for_both_and_still_draws_afresh(tmp_path, between):
    script = Script(tmp_path, HEAD + FEEDER.format(between=between))
    after = script.apply(AddCache(script.stage("map"), fixed_share=0.9))
    assert (
        script.text.index(".cache()") < script.text.index("if training") < script.text.index("map(self.rest")
    )
    assert elements(after["validation"]) == elements(script.variables["validation"])
    epochs = [numbers(after["train"]) for _ in range(2)]
    assert [[*map(round, epoch)] for epoch in epochs] == [
        [*map(round, numbers(script.variables["train"]))] for _ in epochs
    ]
    assert set(epochs[0]) != set(epochs[1])


@pytest.mark.parametrize(
    "between",
    [
        "if training is None:\n            self.ds = self.ds.filter(lambda x: x > 3)",
        "self.shuffled = self.ds",
    ],
)
def test_no_map_moves_past_code_that_needs_its_input(tmp_path, between):
    script = Script(tmp_path, HEAD + FEEDER.format(between=between))
    with pytest.raises(Refused, match=r"another pipeline|used elsewhere"):
        script.patch(AddCache(script.stage("map"), fixed_share=0.9))


def test_a_preview_sees_what_it_saw(tmp_path):
    code = "ds = tf.data.Dataset.range(9).shuffle(9)\nfor x in ds.take(1):\n    kind = x.dtype\n"
    script = Script(tmp_path, f"{HEAD}{code}ds = ds.map(lambda x: x / 2)\n")
    after = script.apply(AddCache(script.stage("map")))
    assert (after["kind"], sorted(elements(after["ds"]))) == (tf.int64, [x / 2 for x in range(9)])


@pytest.mark.parametrize(
    ("between", "is_moved"), [("steps = len(ds)", True), ("for x in ds.take(1): seen = x", False)]
)
def test_a_map_moves_past_a_count_but_not_past_a_preview_of_its_results(tmp_path, between, is_moved):
    code = f"ds = tf.data.Dataset.range(9)\nds = ds.map(lambda x: x / 2)\n{between}\nds = ds.batch(4)\n"
    script = Script(tmp_path, HEAD + code)
    after = script.apply(Vectorize(script.stage("map")))
    assert ("unbatch" not in script.text, elements(after["ds"])) == (
        is_moved,
        elements(script.variables["ds"]),
    )


def test_a_loader_of_both_splits_keeps_its_class_names_and_its_preview(tmp_path):
    for number in range(24):
        tf.io.write_file(f"{tmp_path}/texts/{number % 2}/{number}.txt", str(number))
    script = Script(
        tmp_path,
        f"""
        import tensorflow as tf
        train, validation = tf.keras.utils.text_dataset_from_directory(
            {str(tmp_path / "texts")!r}, batch_size=4, validation_split=0.25, subset="both", seed=1
        )
        names = train.class_names
        for texts, labels in train.take(1):
            shape = texts.shape
        train = train.map(lambda text, label: tf.strings.to_number(text))
        """,
    )
    loaded = script.stage("map").inputs[0]
    after = script.apply(AddCache(loaded))
    rows = [sorted(x for batch in elements(run["train"]) for x in batch) for run in (after, script.variables)]
    assert (after["names"], after["shape"], rows[0]) == (["0", "1"], [4], rows[1])


@pytest.mark.parametrize("size", ["len(ds)", "ds.cardinality()", "tf.data.experimental.cardinality(ds) // 2"])
@pytest.mark.parametrize(
    ("lines", "written"),
    [
        ("ds = ds.shuffle({})\nds = ds.map(half)", "ds = ds.cache()\nds = ds.shuffle({})"),
        ("if MIX:\n    ds = ds.shuffle({})\nds = ds.map(half)", "if MIX:\n    ds = ds.shuffle({})"),
        ("ds = ds.shuffle({})\nds = ds.map(half).prefetch(1)", ".apply(lambda ds: ds.shuffle({}))"),
        ("ds = ds.shuffle({})\nrows = ds.map(half)\nds = rows", "rows.apply(lambda ds: ds.shuffle({}))"),
        ("ds = ds.shuffle({}).map(half)", ".cache().shuffle({})"),
    ],
)
def test_a_shuffle_by_its_own_length_moves_behind_the_cache(tmp_path, size, lines, written):
    start = "MIX, ds = True, tf.data.Dataset.range(40)\ndef half(x):\n    return x / 2\n"
    script = Script(tmp_path, f"{HEAD}{start}{lines.format(size)}\n")
    after = script.apply(AddCache(script.stage("map")))
    first, second = elements(after["ds"]), elements(after["ds"])
    assert (written.format(size) in script.text, script.text.count("shuffle(")) == (True, 1)
    assert first != second
    assert sorted(first) == sorted(second) == [x / 2 for x in range(40)]


@pytest.mark.parametrize("joint", [".", "\nds = ds."])
def test_a_shuffle_by_its_own_length_never_measures_filtered_data(tmp_path, joint):
    calls = joint.join(["shuffle(len(ds))", "filter(lambda x: x > 9)", "map(lambda x: x / 2)"])
    script = Script(tmp_path, f"{HEAD}ds = tf.data.Dataset.range(40)\nds = ds.{calls}\nds = ds.batch(30)\n")
    after = script.apply(AddCache(script.stage("map")))
    (first,), (second,) = elements(after["ds"]), elements(after["ds"])
    assert first != second
    assert sorted(first) == sorted(second) == [x / 2 for x in range(10, 40)]


LISTING = """
import tensorflow as tf
def read(pattern, mix=True):
    ds = tf.data.Dataset.list_files(pattern{setting})
    ds = ds.map(lambda path: tf.strings.to_number(tf.io.read_file(path)))
    return ds.batch(1)
def unused():
    return read("other/*", False)
train, test = read({folder!r} + "/train/*").enumerate(), read({folder!r} + "/test/*")
"""


def listing(folder, setting=""):
    for number in range(40):
        tf.io.write_file(f"{folder}/{'train' if number < 30 else 'test'}/{number}", str(number))
    return Script(folder, LISTING.format(folder=str(folder), setting=setting))


def test_a_helper_that_lists_files_for_every_split_caches_them_and_shuffles_them_again(tmp_path):
    script = listing(tmp_path)
    after = script.apply(AddCache(script.stage("map")))
    first, second = ([x for _, (x,) in elements(after["train"])] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == [*range(30)]
    assert sorted(elements(after["test"])) == [[x] for x in range(30, 40)]


@pytest.mark.parametrize("setting", [", shuffle=mix", ", mix"])
@pytest.mark.parametrize("mix", [False, None])
def test_each_caller_keeps_its_own_choice_of_order(tmp_path, setting, mix):
    script = listing(tmp_path, setting)
    read = script.apply(AddCache(script.stage("map")))["read"]
    ds = read(f"{tmp_path}/train/*", mix)
    assert (elements(ds) == elements(ds) == [[float(x)] for x in sorted(map(str, range(30)))]) == (
        mix is False
    )
    assert (elements(ds) != elements(ds)) == (mix is None)


@pytest.mark.parametrize(
    "source",
    [
        "tf.data.Dataset.list_files(FOLDER + '/*', mix).map(tf.io.read_file)",
        "tf.keras.utils.text_dataset_from_directory(FOLDER, None, batch_size=1, shuffle=mix)",
    ],
    ids=["list_files", "loader"],
)
def test_a_shuffle_that_this_run_switched_off_is_not_frozen_in_another(tmp_path, source):
    for number in range(24):
        tf.io.write_file(f"{tmp_path}/texts/{number}.txt", str(number))
    source = source.replace("FOLDER", repr(f"{tmp_path}/texts"))
    lines = f"def read(mix):\n ds = {source}\n return ds.map(tf.strings.to_number)\nds = read(False)\n"
    script = Script(tmp_path, HEAD + lines)
    last = script.stage_of(script.variables["ds"])
    read = script.apply(AddCache(last))["read"]
    mixed, cached = read(True), read(False)
    assert elements(mixed) != elements(mixed)
    first = elements(cached)
    shutil.rmtree(tmp_path / "texts")
    assert elements(cached) == first


def test_a_switch_that_cannot_be_followed_refuses_the_cache(tmp_path):
    script = listing(tmp_path, ", *[mix]")
    with pytest.raises(Refused, match="passed with"):
        script.patch(AddCache(script.stage("map")))


def without_draws(folder, between=""):
    return Script(folder, HEAD + FEEDER.format(between=between).replace("if self.training", "if False"))


def test_a_cache_for_validation_never_freezes_the_order_of_training(tmp_path):
    script = without_draws(tmp_path)
    after = script.apply(AddCache(script.stage("map", 1), is_evaluated=True))
    first, second = (numbers(after["train"]) for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == numbers(after["validation"]) == [*range(24)]


def test_a_cache_for_validation_is_refused_where_the_shuffle_of_training_cannot_move(tmp_path):
    script = without_draws(tmp_path, "self.ds = self.ds.shuffle(4) if not training else self.ds")
    with pytest.raises(Refused, match="a shuffle comes first"):
        script.patch(AddCache(script.stage("map", 1), is_evaluated=True))


HANDED_ON = """
import tensorflow as tf
def read(subset):
    ds = tf.keras.utils.text_dataset_from_directory({folder!r}, batch_size=4, {settings})
    return ds
{use}
"""


def handed_on(folder, settings, use):
    for number in range(24):
        tf.io.write_file(f"{folder}/texts/{number % 2}/{number}.txt", str(number))
    return Script(folder, HANDED_ON.format(folder=f"{folder}/texts", settings=settings, use=use))


def test_a_helper_that_returns_a_loaders_dataset_caches_it_for_every_caller(tmp_path):
    use = "train, validation = read('training'), read('validation')"
    script = handed_on(tmp_path, "subset=subset, validation_split=0.25, seed=1", use)
    after = script.apply(AddCache(script.stage("text_dataset_from_directory")))
    for name in ("train", "validation"):
        rows = [
            sorted(x for texts, _ in elements(run[name]) for x in texts) for run in (after, script.variables)
        ]
        assert rows[0] == rows[1]


@pytest.mark.parametrize(
    "use",
    [
        "train, validation = read('both')",
        "train = read('training')\nif not train:\n    train, validation = read('both')",
    ],
    ids=["in this run", "in another"],
)
def test_a_loaders_result_stays_as_it_is_if_a_caller_unpacks_it(tmp_path, use):
    script = handed_on(tmp_path, "subset=subset, validation_split=0.25, seed=1", use)
    with pytest.raises(Refused, match="more than a dataset"):
        script.patch(AddCache(script.stage("text_dataset_from_directory")))


@pytest.mark.parametrize(
    ("module", "use"),
    [
        ("ds = {}, subset='training')\nspec, first = ds.element_spec, next(iter(ds))", "ds = data.ds"),
        ("ds = {}, subset='training')", "ds = data.ds"),
        ("def read():\n    return {}, subset='training')", "ds = data.read()"),
        ("ds, validation = {}, subset='both')", "ds = data.ds"),
    ],
    ids=["with a preview", "imported", "returned", "both splits"],
)
def test_a_loaders_dataset_that_goes_straight_to_the_loop_keeps_its_class_names(tmp_path, module, use):
    for number in range(24):
        tf.io.write_file(f"{tmp_path}/texts/{number % 2}/{number}.txt", str(number))
    loader = f"text_dataset_from_directory('{tmp_path}/texts', batch_size=4, validation_split=0.25, seed=1"
    data = f"import tensorflow as tf\n{module.format(f'tf.keras.utils.{loader}')}\n"
    script = Script(tmp_path, f"import data\n{use}\nnames = ds.class_names\n", data=data)
    after = script.apply(AddCache(script.stage_of(script.variables["ds"])))
    rows = [x for texts, _ in elements(script.variables["ds"]) for x in texts]
    first = [x for texts, _ in elements(after["ds"]) for x in texts]
    shutil.rmtree(tmp_path / "texts")
    second = [x for texts, _ in elements(after["ds"]) for x in texts]
    assert (after["names"], sorted(first), sorted(second)) == (script.variables["names"], *[sorted(rows)] * 2)
    assert first != second


def test_a_loader_in_a_comprehension_keeps_trainings_shuffle_when_validation_asks_for_a_cache(tmp_path):
    loader = f"tf.keras.utils.text_dataset_from_directory('{tmp_path}/texts', batch_size=4, shuffle=mix)"
    script = handed_on(tmp_path, "", f"train, ds = [{loader} for mix in (True, False)]")
    after = script.apply(AddCache(script.stage_of(script.variables["ds"]), is_evaluated=True))
    assert elements(after["train"]) != elements(after["train"])
    assert elements(after["ds"]) == elements(script.variables["ds"])


SPLITS = """
import tensorflow as tf
def make(split):
    mix = split != "test"
    {}
    ds = ds.map(lambda text: tf.strings.to_number(text))
    return ds.prefetch(1)
train, validation = [make(split) for split in ("Train", "test")]
"""
TEXTS = "ds = tf.data.Dataset.from_tensor_slices([[str(n)] for n in range(24)])\n    "


@pytest.mark.parametrize(
    "source",
    [
        "ds = tf.keras.utils.text_dataset_from_directory(FOLDER, None, batch_size=4, shuffle=mix)",
        "ds = tf.data.Dataset.list_files(FOLDER + '/*', shuffle=mix).map(tf.io.read_file).batch(1)",
        "ds = tf.data.Dataset.list_files(FOLDER + '/*', mix).map(tf.io.read_file).batch(1)",
        TEXTS + 'if split.lower() == "train":\n        ds = ds.shuffle(24).repeat(1)',
        TEXTS + "ds = ds.shuffle(24) if split == 'Train' else ds",
        TEXTS + "ds = ds if split == 'test' else ds.shuffle(len(ds)).repeat(1)",
    ],
    ids=["loader", "list_files", "by position", "if", "choice", "other choice"],
)
def test_validation_from_the_same_helper_stays_in_order(tmp_path, source):
    for number in range(24):
        tf.io.write_file(f"{tmp_path}/texts/{number}.txt", str(number))
    script = Script(tmp_path, SPLITS.format(source.replace("FOLDER", repr(f"{tmp_path}/texts"))))
    script.job = JobLoop("training", Reader(), Phase(), 1, 2, 6, 0, rebuilt=frozenset())
    fix = AddCache(script.stage("map"))
    after = script.apply(fix)
    assert elements(after["validation"]) == elements(script.variables["validation"])
    first, second = ([x for batch in elements(after["train"]) for x in batch] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == [*range(24)]
    assert not re.search(r"ds = ds(\n| if)", script.text)


@pytest.mark.parametrize("halves", [True, False])
def test_a_map_that_is_a_choice_stays_one(tmp_path, monkeypatch, halves):
    code = (
        "ds = tf.data.Dataset.range(9)\nds = ds.map(lambda x: x // 2) if HALVES else ds\nds = ds.batch(4)\n"
    )
    monkeypatch.setenv("HALVES", "yes")
    script = Script(tmp_path, f"{HEAD}import os\nHALVES = os.environ['HALVES']\n{code}")
    monkeypatch.setenv("HALVES", "yes" * halves)
    expected = elements(script.run()["ds"])
    assert elements(script.apply(Vectorize(script.stage("map")))["ds"]) == expected


def test_an_if_that_is_emptied_leaves_its_comments(tmp_path):
    code = "if len('#'):  # why\n    ds = ds.shuffle(9)  # how\nds = ds.map(lambda x: x / 2)\n"
    script = Script(tmp_path, f"{HEAD}ds = tf.data.Dataset.range(9)\n{code}")
    script.apply(AddCache(script.stage("map")))
    assert "range(9)\n# why\n# how\nds = ds.map(" in script.text


OPTIONAL = """
import tensorflow as tf
def make(training, size=4):
    ds = tf.data.Dataset.range(24){unknown}
    if training:
        ds = ds.shuffle(24, seed=size)
    ds = ds.{between}
    ds = ds.map(lambda x: x / 2)
    return ds.prefetch(1)
train, validation = make(True), make(False)
"""


@pytest.mark.parametrize("unknown", ["", ".filter(lambda x: x >= 0)"], ids=["counted", "uncounted"])
@pytest.mark.parametrize(
    "between",
    [
        "batch(size)",
        "batch(size, drop_remainder=training)",
        "flat_map(lambda x: tf.data.Dataset.range(x, x + 1))",
    ],
)
def test_a_shuffle_that_cannot_move_is_made_again_under_its_own_condition(tmp_path, unknown, between):
    script = Script(tmp_path, OPTIONAL.format(unknown=unknown, between=between))
    make = script.apply(AddCache(script.stage("map")))["make"]
    assert elements(make(False, 5)) == elements(script.variables["make"](False, 5))
    train = make(True, 6)
    first, second = elements(train), elements(train)
    assert {*map(str, first)} != {*map(str, second)} if "batch" in between else first != second
    assert sorted(np.ravel(first)) == sorted(np.ravel(second)) == [x / 2 for x in range(24)]


def test_a_condition_that_cannot_be_asked_again_refuses_the_cache(tmp_path):
    code = OPTIONAL.format(unknown="", between="batch(size)").replace("if training", "if [training].pop()")
    script = Script(tmp_path, code)
    with pytest.raises(Refused, match="does not run in every case"):
        script.patch(AddCache(script.stage("map")))


def test_an_attribute_is_shuffled_by_its_own_length_behind_the_cache(tmp_path):
    script = Script(tmp_path, HEAD + FEEDER.format(between="").replace("shuffle(24", "shuffle(len(self.ds)"))
    after = script.apply(AddCache(script.stage("map"), fixed_share=0.9))
    assert script.text.index(".cache()") < script.text.index("self.ds.shuffle(len(self.ds)")
    assert sorted(map(round, numbers(after["train"]))) == [*range(24)]


def test_a_switch_of_one_callers_loader_never_shuffles_anothers_data(tmp_path):
    listing(tmp_path)
    code = f"""
        import tensorflow as tf
        def read(ds):
            return ds.map(lambda path: tf.strings.to_number(tf.io.read_file(path)))
        train = read(tf.data.Dataset.list_files({str(tmp_path)!r} + "/train/*", shuffle=1 > 0))
        test = read(tf.data.Dataset.from_tensor_slices(tf.io.matching_files({str(tmp_path)!r} + "/test/*")))
        """
    script = Script(tmp_path, code)
    with pytest.raises(Refused, match="another pipeline"):
        script.patch(AddCache(script.stage("map")))


UNSEEN = """
import tensorflow as tf
def make(mix=False, times=None):
    ds = tf.data.Dataset.range(24)
    if mix:
        ds = ds.shuffle(24)
    if times:
        ds = ds.repeat(times)
    {between}
    ds = ds.map(lambda x: x / 2)
    return ds.batch(24)
train, validation = make({mix}), make()
"""


@pytest.mark.parametrize("mix", [True, False])
def test_a_stage_that_did_not_run_moves_behind_the_cache_too(tmp_path, mix):
    script = Script(tmp_path, UNSEEN.format(mix=mix, between="print(ds)"))
    make, rows = script.apply(AddCache(script.stage("map")))["make"], [x / 2 for x in range(24)]
    assert script.text.index("cache()") < script.text.index("if mix") < script.text.index("if times")
    assert elements(make()) == [rows]
    first, second = elements(make(True, -1), 2)
    assert first != second
    assert sorted(first) == sorted(second) == rows


def test_a_stage_that_did_not_run_stays_if_it_belongs_to_an_earlier_dataset_of_that_name(tmp_path):
    script = Script(tmp_path, UNSEEN.format(mix=False, between="ds = tf.data.Dataset.range(9)"))
    make = script.apply(AddCache(script.stage("map")))["make"]
    assert script.text.index("if times") < script.text.index("range(9)") < script.text.index("cache()")
    assert elements(make(True, -1)) == elements(script.variables["make"](True, -1))


@pytest.mark.parametrize(
    "between",
    ["ds = ds.skip(1)", "steps = len(ds)", "whole = ds", "times = 3"],
)
def test_a_stage_that_did_not_run_moves_past_nothing_that_needs_it(tmp_path, between):
    script = Script(tmp_path, UNSEEN.format(mix=False, between=between))
    with pytest.raises(Refused, match=r"did not run|something else"):
        script.patch(AddCache(script.stage("map")))


OPTIONAL_NOISE = """\
def half(x): return tf.cast(x, tf.float32) / 2
def shaken(x): return half(x) + tf.random.uniform([])
def make(features, noise=0, plain=True):
    ds = tf.data.Dataset.range(8)
    if noise > 0:
        ds = ds.map(lambda x: x + tf.random.uniform([], 0, 1000, tf.int64))
    if not plain:
        ds = ds.map(lambda x: x + tf.random.uniform([], 0, 1000, tf.int64))
    {mapping}
ds = make(half)
def later(noise): return make({handed}, noise)
"""


@pytest.mark.parametrize(
    "mapping", ["return ds.map(features).batch(8)", "ds = ds.map(features)\n    return ds"]
)
@pytest.mark.parametrize("handed", ["half", "lambda x: half(tf.abs(x))"])
def test_a_cache_is_left_out_under_the_settings_that_add_a_map_before_it(tmp_path, mapping, handed):
    script = Script(tmp_path, HEAD + OPTIONAL_NOISE.format(mapping=mapping, handed=handed))
    after = script.apply(AddCache(script.stage("map")))
    assert "if not (noise > 0) and plain" in script.text
    assert elements(after["ds"]) == elements(script.variables["ds"])
    assert outline_of(after["ds"]).caches
    for noisy in (after["later"](1), after["make"](after["half"], plain=False)):
        assert elements(noisy) != elements(noisy)


@pytest.mark.parametrize("handed", ["shaken", "lambda x: shaken(x)", "noise", "lambda x: noise(x)", "*noise"])
def test_no_cache_if_a_caller_that_did_not_run_hands_in_what_may_draw(tmp_path, handed):
    script = Script(tmp_path, HEAD + OPTIONAL_NOISE.format(mapping="return ds.map(features)", handed=handed))
    with pytest.raises(Refused):
        script.patch(AddCache(script.stage("map")))


BATCHES = """\
def make(count, is_validation=False):
    ds = tf.data.Dataset.range(count)
    if not is_validation:
        ds = ds.shuffle(count)
    return ds.batch(4).prefetch(2)
testing, other = False, make(8, is_validation=True)
ds = make({arguments}).map(lambda x: x * 2)
"""


@pytest.mark.parametrize("arguments", ["24", "24, False", "24, is_validation=False"])
def test_a_map_after_a_helpers_shuffled_and_prefetched_batches_is_cached(tmp_path, arguments):
    script = Script(tmp_path, HEAD + BATCHES.format(arguments=arguments))
    ds = script.apply(AddCache(script.stage("map")))["ds"]
    first, second = elements(ds), elements(ds)
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(0, 48, 2))
    assert {*map(frozenset, first)} != {*map(frozenset, second)}


def test_no_shuffle_is_added_for_one_that_a_setting_may_leave_out_in_another_function(tmp_path):
    script = Script(tmp_path, HEAD + BATCHES.format(arguments="24, testing"))
    with pytest.raises(Refused):
        script.patch(AddCache(script.stage("map")))


def test_a_helper_may_have_the_name_of_a_librarys_function(tmp_path):
    lines = "def from_generator(rows):\n    return tf.data.Dataset.from_generator(rows, tf.int32)\n"
    script = Script(tmp_path, f"{HEAD}{lines}rows = [0, 1, 2]\nds = from_generator(lambda: rows)\n")
    assert elements(script.apply(AddCache(script.root.inputs[-1]))["ds"]) == [0, 1, 2]
    assert ".cache()" in script.text


def test_what_another_branch_reads_is_no_other_use_of_a_dataset(tmp_path):
    lines = """\
def make(training):
    ds = tf.data.Dataset.range(12)
    if training:
        ds = ds.shuffle(12)
    else:
        ds = ds.take(4)
    ds = ds.map(lambda x: x * 2)
    return ds
other, ds = make(False), make(True)
"""
    script = Script(tmp_path, HEAD + lines)
    after = script.apply(AddCache(script.stage("map", 1), adds_shuffle=False))
    assert script.text.index(".cache()") < script.text.index(".shuffle(12)")
    first, second = elements(after["ds"]), elements(after["ds"])
    assert (sorted(first), elements(after["other"])) == (list(range(0, 24, 2)), [0, 2, 4, 6])
    assert first != second


def test_validation_asks_for_the_cache_that_training_gets_from_their_helper(tmp_path):
    """Or the job's diff would hold two caches of the same data."""
    script = Script(
        tmp_path,
        """
        import tensorflow as tf
        def rows(training):
            ds = tf.data.Dataset.range(8).shuffle(8)
            if training:
                ds = ds.map(lambda x: x + 1)
            ds = ds.map(lambda x: x * 2)
            return ds
        ds = rows(True).batch(2)
        validation = rows(False).batch(2)
        """,
    )
    training, validation = script.stage("map", 1), script.stage("map", 2)
    assert script.patch(AddCache(validation, is_evaluated=True)).diff == script.patch(AddCache(training)).diff
