"""Under `run`, slow Python is traced to its line, and the first validation batches are cached."""

import json
import subprocess
import sys

import pytest

from tests.collect.support import ENVIRONMENT, doctor
from tfdata_doctor import diagnose

pytestmark = pytest.mark.tensorflow
pytest.importorskip("tensorflow")

HEAD = """\
import os, time
os.environ["KERAS_BACKEND"] = "{backend}"
import keras, numpy as np, tensorflow as tf
loads = []
def load(number):
    loads.append(int(number))
    time.sleep(0.1)
    return np.ones((2, 1), "float32"), np.ones((2, 1), "float32")
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
"""


def findings_of(folder, backend, code, keras="3"):
    if pytest.importorskip("keras").__version__ < keras:
        pytest.skip("It needs Keras 3.")
    (folder / "train.py").write_text(HEAD.format(backend=backend) + code)
    assert doctor("run", "train.py", cwd=folder).returncode == 0
    report = json.loads(doctor("analyze", "tfdata-profile", "--format", "json", cwd=folder).stdout)
    return report["pipelines"][0]["findings"]


def test_a_pydataset_is_measured_on_a_backend_without_tfdata(tmp_path):
    pytest.importorskip("jax")
    code = """\
class Batches(keras.utils.PyDataset):
    def __len__(self): return 24
    def __getitem__(self, index): return load(index)
model.fit(Batches(), verbose=0)
"""
    (finding,) = findings_of(tmp_path, "jax", code)
    assert "on the CPU" in finding["evidence"]
    assert "train.py:7: `time.sleep(0.1)`" in finding["evidence"]


@pytest.mark.parametrize(
    "data",
    [
        "range(1000).map(lambda n: tuple(parse(n))).prefetch(1)",
        "range(12).prefetch(1).batch(1).map(lambda n: tuple(parse(n[0])))",
    ],
    ids=["left early", "no cache may follow its prefetch"],
)
def test_validation_that_reads_the_same_first_batches_loads_them_once(tmp_path, data):
    code = f"""\
def parse(n): return [tf.ensure_shape(x, (2, 1)) for x in tf.numpy_function(load, [n], [tf.float32] * 2)]
training = tf.data.Dataset.from_tensors((tf.ones((2, 1)),) * 2).repeat(12)
validation = tf.data.Dataset.{data}
STEPS = int(os.environ.get("STEPS", 12))
model.fit(training, validation_data=validation, validation_steps=STEPS, epochs=4, verbose=0)
print(loads.count(0), max(loads) < 9)
"""
    (finding,) = (one for one in findings_of(tmp_path, "tensorflow", code) if one["rule"] == "cache")
    assert "train.py:7: `time.sleep(0.1)`" in finding["evidence"]
    assert ".take(STEPS or -1).cache()" in finding["patch"]
    subprocess.run(["patch", "-p1", "-s"], input=finding["patch"], text=True, cwd=tmp_path, check=True)
    command, settings = [sys.executable, "train.py"], ENVIRONMENT | {"STEPS": "3"}
    assert subprocess.check_output(command, cwd=tmp_path, env=settings, text=True) == "1 True\n"


def test_validation_that_is_cut_from_prefetched_batches_is_loaded_once(tmp_path):
    code = """\
def parse(n): return [tf.ensure_shape(x, (2, 1)) for x in tf.numpy_function(load, [n], [tf.float32] * 2)]
training = tf.data.Dataset.from_tensors((tf.ones((2, 1)),) * 2).repeat(12)
rows = tf.data.Dataset.range(99).filter(lambda n: True).map(lambda n: tuple(parse(n))).repeat(2).prefetch(1)
test = rows.skip(14)
model.fit(training, validation_data=rows.take(14).skip(2), epochs=4, verbose=0)
print(loads.count(5))
"""
    (finding,) = (one for one in findings_of(tmp_path, "tensorflow", code) if one["rule"] == "cache")
    assert "=rows.take(14).skip(2).cache()" in finding["patch"]
    subprocess.run(["patch", "-p1", "-s"], input=finding["patch"], text=True, cwd=tmp_path, check=True)
    command = [sys.executable, "train.py"]
    assert subprocess.check_output(command, cwd=tmp_path, env=ENVIRONMENT, text=True) == "1\n"


@pytest.mark.parametrize(("backend", "keras"), [("tensorflow", "2"), ("jax", "3")])
def test_a_pydataset_reads_each_file_once_in_training_and_validation(tmp_path, backend, keras):
    pytest.importorskip(backend)
    (tmp_path / "photos.py").write_text(
        "import keras\ndef photo(name):\n    return keras.utils.load_img(name, target_size=(1, 1))\n"
    )
    code = """\
import PIL.Image, photos
plain = PIL.Image.open
slow = "lambda file: (loads.append(1), time.sleep(0.05), plain(file))[-1]"
PIL.Image.open = eval(compile(slow, PIL.Image.__file__, "eval"))  # The time passes inside Pillow.
names = [f"{n}.png" for n in range(12)]
for name in (one for one in names if not os.path.exists(one)):
    keras.utils.save_img(name, np.ones((2, 2, 3)))
class Batches(keras.utils.Sequence):
    def __len__(self): return 12
    def __getitem__(self, index):
        return np.array(photos.photo(names[index]))[0, :, :1] * np.random.rand(), np.ones((1, 1))
model.fit(Batches(), validation_data=Batches(), epochs=4, verbose=0)
print(len(loads))
"""
    (finding,) = (one for one in findings_of(tmp_path, backend, code, keras) if one["rule"] == "cache")
    assert finding["source"] == "photos.py:3"
    subprocess.run(["patch", "-p1", "-s"], input=finding["patch"], text=True, cwd=tmp_path, check=True)
    command = [sys.executable, "train.py"]
    assert subprocess.check_output(command, cwd=tmp_path, env=ENVIRONMENT, text=True) == "12\n"


@pytest.mark.parametrize("read", ["inner", "build()"])
def test_a_slow_dataset_that_a_generator_reads_is_the_cause_and_is_cached_if_it_lasts(tmp_path, read):
    code = f"""\
def parse(n): return [tf.ensure_shape(x, (2, 1)) for x in tf.numpy_function(load, [n], [tf.float32] * 2)]
def build():
    return tf.data.Dataset.range(12).map(lambda n: tuple(parse(n)))
inner = {"build()" if read == "inner" else None}
def rows():
    yield from {read}
ds = tf.data.Dataset.from_generator(rows, output_signature=(tf.TensorSpec((2, 1)),) * 2).prefetch(1)
for _ in range(4):
    for _ in ds:
        time.sleep(0.005)
"""
    (tmp_path / "train.py").write_text(HEAD.format(backend="tensorflow") + code)
    assert doctor("run", "train.py", cwd=tmp_path).returncode == 0
    inner, outer = diagnose(tmp_path / "tfdata-profile").pipelines
    assert (inner.in_python, outer.in_python, inner.bottleneck.source) == (True, False, "train.py:13")
    assert inner.job_wait_fraction > outer.job_wait_fraction
    cache = next(one for one in inner.findings if one.rule == "cache")
    assert cache.patch.memoizes if read == "inner" else "each build would have its own cache" in cache.advice
