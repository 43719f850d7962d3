"""A function that decodes and then augments is split for a cache, however it is written and passed."""

import os

import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.catalog.cache import AddCache

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

HEAD = """\
import functools, os
import tensorflow as tf
SIDE = int(os.environ.get("SIDE", 4))
paths = [f"{os.path.dirname(__file__)}/{n}.png" for n in range(12)]
ds = tf.data.Dataset.from_tensor_slices((paths, range(12)))
"""
# The top left pixel of a photo is its number. A draw adds less than one to each pixel.
READ = "tf.cast(tf.io.decode_png(tf.io.read_file(path), 1), tf.float32)"
LOAD = f"""
def load(path, label, side=SIDE, training=True):
    size = (side, side)
    photo = {READ}
    photo = tf.image.resize(photo, size)
    if training:
        photo = tf.reshape(photo, (*size, 1)) + tf.random.uniform([])
    return photo, label
"""
PHOTO = f"def read(path):\n    return tf.image.resize({READ}, (SIDE, SIDE))\n"
STYLES = {
    "plain": f"{LOAD}ds = ds.map(load)",
    "lambda": f"{LOAD}ds = ds.map(lambda p, y: load(p, y, SIDE, training=SIDE > 1))",
    "partial": f"{LOAD}ds = ds.map(functools.partial(load, side=SIDE), num_parallel_calls=2)",
    "named partial": f"{LOAD}parse = functools.partial(load, side=SIDE)\nds = ds.map(map_func=parse)",
    "wrapper": f"{LOAD}def parse(p, y):\n    return load(p, y, SIDE)\nds = ds.map(parse)",
    "tf.function": f"@tf.function{LOAD}ds = ds.map(load)",
    "imported": "from photos import load\nds = ds.map(load)",
    "module": "import photos\nds = ds.map(lambda p, y: photos.load(p, y, side=SIDE))",
    "lambda of two": f"{PHOTO}ds = ds.map(lambda p, y: (read(p) + tf.random.uniform([]), y))",
    "lambda of a part": f"""{PHOTO}
def load(path) -> tf.Tensor:
    photo = read(path)
    return photo + tf.random.uniform([])
ds = ds.map(lambda p, y: (load(p), y))""",
    "one draw for a photo and its mask": f"""{PHOTO}
def load(path, label):
    shift = tf.random.uniform([])
    photo, mask = read(path), read(path) * 2
    return tf.debugging.check_numerics((mask + shift) - (photo + shift) + shift, ""), label
ds = ds.map(load)""",
    "layer": f"""{PHOTO}
class Photos:
    brighter = tf.keras.layers.RandomBrightness((0.0001, 0.003))

    @staticmethod
    def _load(path, label):
        parts = {{}}
        parts["photo"] = read(path)
        return Photos.brighter(parts["photo"], training=True), label
ds = ds.map(Photos._load)""",
}


def script_of(folder, code):
    for number in range(12):
        tf.io.write_file(
            f"{folder}/{number}.png", tf.io.encode_png(tf.fill((8, 8, 1), tf.cast(number, "uint8")))
        )
    module = f"import os\nimport tensorflow as tf\nSIDE = int(os.environ.get('SIDE', 4))\n{LOAD}"
    return Script(folder, f"{HEAD}{code}\n", photos=module)


def pixels(dataset):
    return [(photo[0][0][0], len(photo), label) for photo, label in elements(dataset)]


@pytest.mark.parametrize("style", STYLES)
def test_the_files_are_read_once_and_the_draws_stay_fresh(tmp_path, monkeypatch, style):
    script = script_of(tmp_path, STYLES[style])
    monkeypatch.setenv("SIDE", "6")
    after = script.apply(AddCache(script.stage("map"), fixed_share=0.9))
    first = pixels(after["ds"])
    if "load" in after and style != "lambda of a part":  # Other callers keep the whole function.
        photo, label = after["load"](after["paths"][3], 3)
        assert (3 < photo[0, 0, 0] < 4, label) == (True, 3)
    for path in after["paths"]:
        os.remove(path)
    second = pixels(after["ds"])
    for epoch in (first, second):
        assert [(int(pixel), side, label) for pixel, side, label in epoch] == [(n, 6, n) for n in range(12)]
    assert first != second


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (f"{LOAD}ds = ds.map(lambda p, y: load(p, y, training=SIDE > 9))", "under other settings"),
        (f"if SIDE > 9:\n    ds = ds.shuffle(12)\n{PHOTO}ds = ds.map(lambda p, y: read(p))", "did not run"),
    ],
)
def test_no_cache_holds_what_another_setting_would_make_random(tmp_path, code, reason):
    script = script_of(tmp_path, code)
    with pytest.raises(Refused, match=reason):
        script.patch(AddCache(script.stage("map")))


def test_a_function_that_a_constant_keeps_fixed_is_cached_whole(tmp_path):
    script = script_of(tmp_path, f"{LOAD}ds = ds.map(lambda p, y: load(p, y, training=False))")
    assert elements(script.apply(AddCache(script.stage("map")))["ds"]) == elements(script.variables["ds"])


@pytest.mark.parametrize(("given", "is_cached"), [("", True), (", parse", False)])
def test_a_helper_with_a_later_caller_is_cached_unless_that_may_bring_its_own_function(
    tmp_path, given, is_cached
):
    helper = f"def make(files{given}):\n    return tf.data.Dataset.from_tensor_slices(files).map(parse)\n"
    script = script_of(
        tmp_path, f"{PHOTO}parse = read\n{helper}ds = make(paths{given})\nlater = lambda: make(paths{given})"
    )
    if is_cached:
        assert elements(script.apply(AddCache(script.stage("map")))["later"]()) == elements(
            script.variables["ds"]
        )
    else:
        with pytest.raises(Refused, match="another pipeline"):
            script.patch(AddCache(script.stage("map")))


@pytest.mark.parametrize("batches", ["", ".batch(2)"])
def test_a_cache_on_disk_is_new_for_each_run_and_is_shuffled_again(tmp_path, monkeypatch, batches):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    script = script_of(tmp_path, f"ds = ds.shuffle(12){batches}.map(lambda path, label: label * SIDE)")
    runs = [script.apply(AddCache(script.stage("map"), on_disk=True, rows_held=8))["ds"]]
    killed = iter(runs[0])
    next(killed)
    monkeypatch.setenv("SIDE", "6")
    runs.append(script.run()["ds"])
    epochs = [tf.nest.flatten(elements(runs[1])) for _ in range(4)]
    assert all(sorted(epoch) == [6 * n for n in range(12)] for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs[1:]}) > 1
    assert (len(runs[1]), len([*tmp_path.glob("tfdata-cache-*/data.index")])) == (
        len(script.variables["ds"]),
        1,
    )
