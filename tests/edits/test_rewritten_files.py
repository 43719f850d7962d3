"""No cache holds what comes from files that the script writes anew between epochs."""

import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.errors import Refused
from tfdata_doctor.ledger import Phase, Reader
from tfdata_doctor.rules.cache_fixes import AddCache
from tfdata_doctor.rules.element_cache import CacheByElement
from tfdata_doctor.rules.job import JobLoop

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore")]
tf = pytest.importorskip("tensorflow")

HEAD = """\
import glob, os, shutil, types
import numpy as np, tensorflow as tf
ROOT = os.path.dirname(__file__)
args = types.SimpleNamespace(masks=os.path.join(ROOT, "masks"), out=os.path.join(ROOT, "out"))
def write(epoch):
    for n in range(3):
        with open(f"{args.masks}/{n}.txt", "w") as file: file.write(str(epoch))
    with tf.io.TFRecordWriter(ROOT + "/games.tfrecord") as writer: writer.write(str(epoch).encode())
for folder in (args.masks, args.out): os.makedirs(folder, exist_ok=True)
write(0)
paths = sorted(glob.glob(os.path.join(args.masks, "*.txt")))
def read(ds):
    return [*ds]
"""
TEXTS = "tf.data.Dataset.from_tensor_slices(paths).map(tf.io.read_file)"
RECORDS = "tf.data.TFRecordDataset(ROOT + '/games.tfrecord').map(tf.strings.to_number)"
IN_PYTHON = "tf.data.Dataset.range(3).map(lambda n: tf.numpy_function(load, [n], 'float64'))"
LOOP = "for epoch in range(2):\n read(ds)\n "
CALLBACK = "class Labeller(tf.keras.callbacks.Callback):\n def on_epoch_end(self, epoch, logs):\n  "


def script_of(folder, pipeline, then):
    load = "def load(n): return np.loadtxt(f'{args.masks}/{n}.txt')\n"
    script = Script(folder, f"{HEAD}{load}ds = {pipeline}\n{then}\n")
    reader = Reader(f"train.py:{HEAD.count(chr(10))}")
    script.job = JobLoop("training", reader, Phase(), 1, 3, 3, 0, rebuilt=frozenset())
    return script


@pytest.mark.parametrize("kind", [AddCache, CacheByElement])
@pytest.mark.parametrize(
    ("pipeline", "then"),
    [
        (TEXTS, LOOP + "write(epoch)"),
        (RECORDS, LOOP + "write(epoch)"),
        (IN_PYTHON, LOOP + "write(epoch)"),
        (RECORDS, CALLBACK + "write(epoch)"),
        (TEXTS, LOOP + "for path in paths: tf.io.write_file(path, 'new')"),
        (TEXTS, LOOP + "shutil.copy(paths[1], paths[0])"),
    ],
)
def test_files_that_are_written_anew_are_not_cached(tmp_path, kind, pipeline, then):
    script = script_of(tmp_path, pipeline, then)
    with pytest.raises(Refused, match="writes its files anew"):
        script.patch(kind(script.stage("map")))


@pytest.mark.parametrize(
    "then",
    [
        LOOP + "tf.io.write_file(f'{args.out}/{epoch}.txt', 'sample')",
        LOOP + "np.save(os.path.join(args.masks, 'history.npy'), [epoch])",
        LOOP + "for path in paths: shutil.copy(path, os.path.join(args.out, os.path.basename(path)))",
        "for epoch in range(2): write(0)\nread(ds)",
    ],
)
def test_other_files_may_be_written(tmp_path, then):
    script = script_of(tmp_path, TEXTS, then)
    after = script.apply(AddCache(script.stage("map")))["ds"]
    assert "Cache" in type(after).__name__
    assert elements(after) == elements(script.variables["ds"])
