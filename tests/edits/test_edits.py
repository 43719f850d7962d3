"""Every edit runs, and gives the data that the script gave, or what its condition says."""

from dataclasses import replace

import numpy as np
import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.context import CallSite
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.cache_fixes import AddCache, CompleteCache
from tfdata_doctor.rules.catalog.decode_less import DecodeCrop
from tfdata_doctor.rules.catalog.filter_early import DropFirst
from tfdata_doctor.rules.catalog.fixed_shapes import FixShapes
from tfdata_doctor.rules.catalog.gather_rows import GatherRows, GatherWindows, SliceWindows
from tfdata_doctor.rules.catalog.iterator_restart import KeepIterator
from tfdata_doctor.rules.catalog.vectorize_filter import MaskBatches, ParallelizeFilter
from tfdata_doctor.rules.catalog.vectorize_map import DropUnbatch, Vectorize
from tfdata_doctor.rules.catalog.yield_batches import YieldBatches
from tfdata_doctor.rules.moves import StallFirst

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

HEAD = """\
import numpy as np
import tensorflow as tf
Dataset = tf.data.Dataset
table = np.arange(120, dtype=np.float32).reshape(40, 3)
jpeg = tf.io.encode_jpeg(tf.fill([64, 48, 3], tf.constant(90, tf.uint8)))
def decode(data, label):
    return tf.io.decode_jpeg(data, channels=3), label
photos = Dataset.from_tensor_slices(([jpeg] * 12, np.arange(12, dtype=np.int32) % 2))
"""


def vectorize(s):
    return Vectorize(s.stage("map"))


def dropping(api):
    return lambda s: DropFirst(s.stage(api), (s.stage("map"),), 0.5)


def generating(s):
    return YieldBatches(s.stage("from_generator"))


def gathering(s):
    return GatherRows(s.stage("from_tensor_slices", 1), s.stage("batch"))


def cropping(s):
    return DecodeCrop(s.stage("map"), 0.1)


def windowing(s):
    return GatherWindows(s.stage("timeseries_dataset_from_array"), 4, 3)


TIMESERIES = "ds = tf.keras.utils.timeseries_dataset_from_array"
SAME = {
    "windows with fewer targets, a stride and a rate": (
        windowing,
        f"{TIMESERIES}(table, table[9:, 0], 3, 2, sampling_rate=3, batch_size=4)",
    ),
    "windows between two rows": (
        windowing,
        f"{TIMESERIES}(table, table[3:], 3, batch_size=4, shuffle=True, seed=5, start_index=6, end_index=31)",
    ),
    "windows of a list, shuffled by a seed": (
        windowing,
        f"{TIMESERIES}(list(range(99)), None, sequence_length=3, batch_size=4, shuffle=True, seed=5)",
    ),
    "a helper's other windows, which are not batched": (
        windowing,
        f"def make(size):\n  {TIMESERIES}(table, table, 3, batch_size=size)\n  return ds\n"
        "ds, other = make(None), make(4)",
    ),
    "the map moves past a shuffle, and the batch keeps its remainder setting": (
        vectorize,
        "ds = Dataset.range(10).map(lambda x: x * 2).shuffle(5, seed=1).batch(4, drop_remainder=True)",
    ),
    "a window still sees rows": (
        vectorize,
        "ds = Dataset.range(10)\nds = ds.map(lambda x: x * 2)\nds = ds.window(3).flat_map(lambda w: "
        "w.batch(3))",
    ),
    "parse_single_example": (
        vectorize,
        """
row = tf.train.Example()
row.features.feature["a"].float_list.value.append(0.5)
def parse(record):
    return tf.io.parse_single_example(record, {"a": tf.io.FixedLenFeature([], tf.float32)})
ds = Dataset.from_tensor_slices([row.SerializeToString()] * 9).map(parse).batch(4)""",
    ),
    "an unbatch": (
        lambda s: DropUnbatch(s.stage("batch"), s.stage("map"), s.stage("unbatch"), s.stage("batch", 1)),
        "ds = Dataset.range(30).batch(16).map(lambda x: -x).unbatch().batch(4, drop_remainder=True)",
    ),
    "a mask": (
        lambda s: MaskBatches(s.stage("filter")),
        "ds = Dataset.from_tensor_slices((table, np.arange(40))).filter(lambda x, y: y % 3 == 0).batch(4)",
    ),
    "a parallel filter": (
        lambda s: ParallelizeFilter(s.stage("filter"), 2),
        "ds = Dataset.range(30).filter(lambda x: x % 3 == 0)",
    ),
    "a filter": (dropping("filter"), "ds = photos.map(decode).filter(lambda image, y: y == 1)"),
    "a filter with a def": (
        dropping("filter"),
        "def keep(image, y):\n    return y == 1\nds = photos.map(decode)\nds = ds.filter(keep)",
    ),
    "a filter for each class": (
        dropping("filter"),
        "ds = photos.map(decode)\nparts = [ds.filter(lambda image, y, k=k: y == k) for k in (0, 1)]\n"
        "ds = Dataset.sample_from_datasets(parts, seed=1)",
    ),
    "a shard": (dropping("shard"), "ds = photos.map(decode).repeat(2).shard(3, 1)"),
    "a window": (
        dropping("window"),
        "ds = Dataset.range(30).map(lambda x: -x).window(2, 9).flat_map(lambda w: w.batch(2))",
    ),
    "a generator that reuses its array": (
        generating,
        """
def rows(count):
    row = np.zeros(3, np.float32)
    for number in range(count):
        row[:] = number
        yield row, number
spec = tf.TensorSpec([3]), tf.TensorSpec([], tf.int64)
ds = Dataset.from_generator(rows, output_signature=spec, args=(10,)).batch(4)
expected = [([[n] * 3 for n in part], list(part)) for part in (range(4), range(4, 8), range(8, 10))]""",
    ),
    "a generator of dicts": (
        generating,
        "ds = Dataset.from_generator(lambda: ({'a': [n, n]} for n in range(9)), {'a': tf.int32}, {'a': [2]})",
    ),
    "a generator of columns, texts and labels": (
        generating,
        """
def rows():
    for n in range(9):
        yield {"z": tf.constant(n), "word": b"a" * n + bytes(1), "both": ["é", np.str_(n)]}, [n / 2]
text = tf.TensorSpec([], tf.string)
spec = {"z": tf.TensorSpec([], tf.int32), "word": text, "both": tf.TensorSpec([2], tf.string)}
ds = Dataset.from_generator(rows, output_signature=(spec, tf.TensorSpec([1]))).batch(4)
""",
    ),
    "a generator whose shapes are not stated, and change between batches": (
        generating,
        "rows = lambda: ((np.ones(1 + n // 6) * n, str(n)) for n in range(11))\n"
        "ds = Dataset.from_generator(rows, (tf.float32, tf.float32)).skip(2).batch(4)",
    ),
    "columns and lists": (
        gathering,
        "ds = Dataset.from_tensor_slices(({'a': table}, list(range(40)))).shuffle(9, "
        "seed=2).repeat(2).batch(7)",
    ),
    "windows of an array": (
        lambda s: SliceWindows(s.stage("from_tensor_slices", 1), s.stage("flat_map"), 1),
        """
ds = Dataset.from_tensor_slices(table).map(lambda row: row * 2)
ds = ds.window(4, shift=9, drop_remainder=True).flat_map(lambda w: w.batch(4))""",
    ),
    "a random crop": (
        cropping,
        "ds = photos.map(lambda data, y: tf.image.random_crop(tf.io.decode_jpeg(data, 3), (8, 9, 3)))",
    ),
    "a fixed crop": (
        cropping,
        """
def load(data, label):
    image = tf.image.decode_jpeg(data, channels=3)
    image = tf.image.crop_to_bounding_box(image, 8, 16, 24, 20)
    return image, label
ds = photos.map(load)""",
    ),
    "a cache that is cut short": (
        lambda s: CompleteCache(s.stage("cache")),
        "ds = photos.map(decode).cache().take(5)",
    ),
    "a cache after a seeded shuffle and a prefetch": (
        lambda s: AddCache(s.stage("map")),
        "ds = Dataset.range(12).shuffle(5, seed=3).repeat(2).prefetch(2).map(lambda x: -x).batch(5)",
    ),
    "a cache inside a function": (
        lambda s: AddCache(s.stage("map"), fixed_share=0.9),
        """
def load(data, label):
    image = tf.io.decode_jpeg(data, channels=3)
    image = tf.image.random_flip_left_right(image)
    return image, label
ds = photos.map(load, num_parallel_calls=2).batch(4)""",
    ),
}


@pytest.mark.parametrize("case", SAME)
def test_the_elements_stay_the_same(tmp_path, case):
    fix, code = SAME[case]
    script = Script(tmp_path, f"{HEAD}{code}\n")
    before, after = script.variables["ds"], script.apply(fix(script))["ds"]
    assert elements(after) == (script.variables.get("expected") or elements(before))
    assert tf.data.DatasetSpec(after.element_spec).is_compatible_with(
        tf.data.DatasetSpec(before.element_spec)
    )
    assert before.cardinality() in (after.cardinality(), tf.data.UNKNOWN_CARDINALITY)


@pytest.mark.parametrize(
    ("fix", "code", "reason"),
    [
        (vectorize, "ds = Dataset.from_tensor_slices(table).map(lambda x: x[::-1]).batch(3)", "same results"),
        (dropping("filter"), "ds = photos.map(decode).filter(lambda x, y: tf.reduce_max(x) > 9)", "costly"),
        (
            cropping,
            "ds = photos.map(lambda data, y: tf.image.random_crop(y[None], (1,)))",
            "follow the decoding",
        ),
        (
            generating,
            "ds = Dataset.from_generator(lambda: table, 'float32', [None]).padded_batch(2)",
            "one shape",
        ),
        (
            generating,
            "spec, row = tf.RaggedTensorSpec([1, None]), tf.ragged.constant([[1.0]])\n"
            "ds = Dataset.from_generator(lambda: [row], output_signature=spec).batch(2)",
            "one shape",
        ),
        (windowing, f"{TIMESERIES}(table, None, 3, **{{'batch_size': 4}})", "further arguments"),
        (gathering, "ds = Dataset.from_tensor_slices(table).filter(lambda x: x[0] > 1).batch(2)", "looks at"),
        (
            lambda s: AddCache(s.stage("map"), fixed_share=0.9),
            "def load(data, y):\n  return tf.io.decode_jpeg(tf.random.shuffle([data, jpeg])[0])\n"
            "ds = photos.map(load)",
            "no fixed part",
        ),
        (
            lambda s: CompleteCache(s.stage("cache")),
            "ds = photos.shuffle(12).cache().take(5)",
            "would keep the first pick",
        ),
    ],
)
def test_an_edit_that_would_change_them_is_withheld(tmp_path, fix, code, reason):
    script = Script(tmp_path, f"{HEAD}{code}\n")
    with pytest.raises(Refused, match=reason):
        script.patch(fix(script))


def rows_of(dataset):
    return [row for batch in elements(dataset) for row in batch]


@pytest.mark.parametrize(
    ("fix", "code"),
    [
        (
            lambda s: AddCache(s.stage("map")),
            "Dataset.range(64).shuffle(64).batch(8).map(lambda x: -x)",
        ),
        (
            lambda s: StallFirst(s.stage("shuffle"), (s.stage("map"),)),
            "Dataset.range(64).map(lambda x: -x).batch(8).shuffle(8)",
        ),
    ],
)
def test_shuffling_survives_and_the_patch_says_that_the_order_differs(tmp_path, fix, code):
    script = Script(tmp_path, f"{HEAD}ds = {code}\n")
    assert "reorder" in script.patch(fix(script)).needs
    after = script.apply(fix(script))["ds"]
    first, second = rows_of(after), rows_of(after)
    assert (sorted(first), sorted(second), len(after)) == (list(range(-63, 1)), list(range(-63, 1)), 8)
    assert set(first[:8]) != set(second[:8])


def test_a_loader_is_cached_after_its_call_and_keeps_its_attributes(tmp_path):
    for number in range(24):
        tf.io.write_file(f"{tmp_path}/texts/{number % 2}/{number}.txt", str(number))
    script = Script(
        tmp_path,
        f"""
        import tensorflow as tf
        ds = tf.keras.utils.text_dataset_from_directory({str(tmp_path / "texts")!r}, batch_size=4)
        names = ds.class_names
        ds = ds.map(lambda text, label: tf.strings.to_number(text))
        """,
    )
    after = script.apply(AddCache(script.stage("text_dataset_from_directory")))
    first, second = rows_of(after["ds"]), rows_of(after["ds"])
    assert (after["names"], sorted(first), sorted(second)) == (["0", "1"], list(range(24)), list(range(24)))
    assert first != second


@pytest.mark.parametrize("more", ["", ".filter(lambda x, y: y[0] == 0)"])
def test_a_look_at_the_first_batch_leaves_no_short_cache_after_a_loader(tmp_path, more):
    """Without the check of the length, about one look in six left a cache of one batch."""
    noise = tf.io.encode_png(np.random.default_rng(0).integers(0, 255, (400, 400, 3), np.uint8))
    for number in range(24):
        tf.io.write_file(f"{tmp_path}/images/a/{number}.png", noise)
    script = Script(
        tmp_path,
        f"""
        import tensorflow as tf
        def load():
            folder = {str(tmp_path / "images")!r}
            ds = tf.keras.utils.image_dataset_from_directory(folder, batch_size=8, shuffle=False)
            ds = ds{more}.map(lambda x, y: y)
            return ds.prefetch(4)
        ds = load()
        """,
    )
    place = script.stage("filter" if more else "image_dataset_from_directory")
    load = script.apply(AddCache(place))["load"]
    assert script.text.index("apply(length_checked)") < script.text.index(".filter" if more else ".cache()")
    for ds in (load() for _ in range(25)):
        next(iter(ds))
        assert len(list(ds)) == 3


def test_a_loader_that_repeats_is_read_once_and_repeated_after_the_cache(tmp_path):
    (tmp_path / "rows.csv").write_text("a\n" + "\n".join(map(str, range(10))))
    script = Script(
        tmp_path,
        f"""
        import tensorflow as tf
        ds = tf.data.experimental.make_csv_dataset({str(tmp_path / "rows.csv")!r}, batch_size=4)
        ds = ds.map(lambda columns: columns["a"])
        """,
    )
    after = script.apply(AddCache(script.stage("map")))["ds"]
    assert after.element_spec == script.variables["ds"].element_spec
    assert sorted(rows_of(after.take(5))) == sorted([*range(10)] * 2)
    assert "prefetch_buffer_size=0" in script.text  # It has no length that could be checked.


def test_resampling_comes_before_the_decoding(tmp_path):
    code = "ds = photos.repeat().map(decode).rejection_resample(lambda x, y: y, [1.0, 0.0], [0.5, 0.5])\n"
    script = Script(tmp_path, HEAD + code)
    after = script.apply(dropping("filter")(script))["ds"]
    assert after.element_spec == script.variables["ds"].element_spec
    assert elements(after, 5) == elements(script.variables["ds"], 5)


def test_padding_leaves_few_shapes_and_adds_only_zeros(tmp_path):
    code = "ds = Dataset.range(1, 41).map(lambda n: (tf.ones([n, 2]), n)).padded_batch(2)\n"
    script = Script(tmp_path, HEAD + code)
    after = script.apply(FixShapes(script.stage("padded_batch"), 0.5))["ds"]
    assert {tuple(rows.shape) for rows, _ in after} == {(2, 2**power, 2) for power in range(1, 7)}
    assert all(tf.reduce_sum(rows) == 2 * float(sum(lengths)) for rows, lengths in after)


def test_the_iterator_is_made_once(tmp_path):
    script = Script(
        tmp_path,
        """
        import tensorflow as tf
        ds, seen = tf.data.Dataset.range(3), []
        for epoch in range(2):
            for step in range(2):
                seen.append(int(next(iter(ds))))
        """,
    )
    site = CallSite(
        "iter", "iter", "train.py", 5, span=(5, 29, 5, 37), inputs=(script.context.sites[0].label,)
    )
    script.context = replace(script.context, sites=(*script.context.sites, site))
    after = script.apply(KeepIterator(None, 0, site))
    assert (script.variables["seen"], after["seen"]) == ([0, 0, 0, 0], [0, 1, 2, 0])
