"""No patch puts Python on several threads if its calls would share what they work on."""

import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.catalog.parallelize_pydataset import AddWorkers
from tfdata_doctor.rules.moves import StallFirst
from tfdata_doctor.rules.threads import Parallelize

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore")]
tf = pytest.importorskip("tensorflow")

HEAD = """\
import contextlib, io, itertools, random, threading, time
import numpy as np, tensorflow as tf
from numpy.random import seed
file, labels, calls, position = io.BytesIO(bytes(range(99))), itertools.count(), 0, [0]
def pause(value):
    time.sleep(0.002)
    return value
class Pair:
    block = contextlib.nullcontext()
    def fill(self, n):
        self.parts = [n, n]
        return self.parts
class Rows({base}):
    def __init__(self):
        super().__init__()
        self.batch, self.kept, self.table, self.lock = np.zeros(2, int), {{}}, None, threading.Lock()
        self.ids = np.arange(9)
    def __len__(self): return 8
    def read(self, n):
        global calls
        {body}
    def __getitem__(self, n):
        row = np.reshape(self.read(n), (-1, 1)).astype("float32")
        return row, row
"""
SHARING = {
    "file.seek(n); return pause(file).read(1)[0]": "calls seek on file",
    "np.random.seed(n); return pause(np.random).randint(99)": "seeds a random generator",
    "seed(n); return pause(np.random).randint(99)": "seeds a random generator",
    "random.seed(int(n)); return pause(random).randrange(99)": "seeds a random generator",
    "self.batch[0] = n; return pause(self.batch).sum()": "fills self.batch",
    "batch = self.batch; batch[:] = n; return pause(batch).sum()": "fills self.batch",
    "self.image = n; pause(n); return self.image": "assigns to self.image",
    "calls += 1; pause(n); return calls": "assigns to calls",
    "position[0] += 1; pause(n); return position[0]": "fills position",
    "pause(n); return next(labels)": "uses the one labels",
    "with Pair.block: file.seek(n); return file.read(1)[0]": "calls seek on file",
    "np.random.shuffle(self.ids); return self.ids[0]": "shuffles self.ids",
}
APART = [
    "return np.random.RandomState(n).randint(99)",
    "own = random.Random(); own.seed(int(n)); return pause(own).randrange(99)",
    "np.random.seed(); return n",
    "own = io.BytesIO(bytes(range(99))); own.seek(n); return pause(own).read(1)[0]",
    "batch = np.zeros(2, int); batch[0] = n; return pause(batch).sum()",
    "batch = self.batch; batch = batch.copy(); batch[0] = n; return pause(batch).sum()",
    "return pause(Pair().fill(n))[0]",
    "return tf.fill([1], n).numpy()[0]",
    "if int(n) not in self.kept: self.kept[int(n)] = pause(n)\n        return self.kept[int(n)]",
    "if self.table is None: self.table = np.arange(99)\n        return self.table[n]",
    "calls += 1\n        if calls % 1000 == 0: print(calls)\n        return n",
    "with self.lock: file.seek(n); return pause(file).read(1)[0]",
]


def mapping(folder, body, then=""):
    code = "read = Rows().read\ndef load(n): return tf.numpy_function(read, [n], 'int64')\n"
    code += f"ds = tf.data.Dataset.range(16).map(load){then}\n"
    return Script(folder, HEAD.format(base="object", body=body) + code)


@pytest.mark.parametrize(("body", "reason"), SHARING.items())
def test_a_map_whose_calls_share_something_stays_sequential(tmp_path, body, reason):
    script = mapping(tmp_path, body)
    with pytest.raises(Refused, match=reason):
        script.patch(Parallelize(script.stage("map"), 4))


@pytest.mark.parametrize("body", APART)
def test_one_whose_calls_stay_apart_gives_the_same_on_threads(tmp_path, body):
    script = mapping(tmp_path, body)
    after = script.apply(Parallelize(script.stage("map"), 4))["ds"]
    assert "num_parallel_calls=4" in script.text
    assert elements(after) == elements(script.variables["ds"])


@pytest.mark.parametrize(("body", "moves"), [("return next(labels)", False), (next(iter(SHARING)), True)])
def test_a_shuffle_moves_before_python_only_if_the_order_of_its_calls_does_not_matter(tmp_path, body, moves):
    script = mapping(tmp_path, body, ".shuffle(9)")
    fix = StallFirst(script.stage("shuffle"), (script.stage("map"),))
    if moves:
        assert sorted(elements(script.apply(fix)["ds"])) == list(range(16))
    else:
        with pytest.raises(Refused, match="calls in another order"):
            script.patch(fix)


@pytest.mark.skipif(not hasattr(tf.keras.utils, "PyDataset"), reason="Keras 2 has no `workers` there")
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        *[*SHARING.items()][4::2],
        ("return flow.image_data_generator.random_transform(flow.x[0], n)", "seeds a random generator"),
        ("return flow[0]", "uses the one flow"),
        (APART[-4], None),
    ],
)
def test_a_pydataset_gets_workers_only_if_its_calls_stay_apart(tmp_path, body, reason):
    code = """\
flow = tf.keras.preprocessing.image.ImageDataGenerator().flow(np.ones((2, 2, 2, 1)))
model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(Rows(), verbose=0)
"""
    script = Script(tmp_path, HEAD.format(base="tf.keras.utils.PyDataset", body=body) + code)
    stage = script.stage("PyDataset", -1)
    fix = AddWorkers(stage, stage.sites[0], 4, 0)
    if reason is None:
        assert "(Rows(), workers=4)" in script.patch(fix).diff
    else:
        with pytest.raises(Refused, match=f"Rows.__getitem__ {reason}"):
            script.patch(fix)
