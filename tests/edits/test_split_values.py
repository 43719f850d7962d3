"""A split function gives what the whole gave, whatever Python holds its tensors and settings."""

import textwrap

import pytest

from tests.edits.scripts import Script, elements
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.cache_fixes import AddCache

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

# Every draw gives 1, so that two runs can be compared.
HEAD = """\
import collections, functools, types
import tensorflow as tf
Pair = collections.namedtuple("Pair", "photo mask")
class Example:
    def __init__(self, photo):
        self.photo = photo
def read(n): return tf.range(3) * tf.cast(n, "int32") + 5
def one(): return tf.random.uniform([], 1, 2, "int32")
def frames(n): return [read(n), read(n + 1)[:2]]
def with_frames(n): return read(n), frames(n)
def add(found, n): found.append(read(n))
"""
SPLIT = {
    "a comprehension": "v = [read(n + k) for k in range(2)]\nreturn tf.concat([a + one() for a in v], 0)",
    "filled in a loop": "v = []\nfor k in range(2):\n v.append(read(n + k))\nreturn tf.stack(v) + one()",
    "filled in a branch": "v = []\nif size:\n v += [read(n)]\nv.append(one() * v[0])\nreturn tf.stack(v)",
    "filled by a helper": "v = []\nadd(v, n)\nreturn v[0] + one()",
    "updated in a loop": "v = {}\nfor k in 'ab':\n v.update({k: read(n)})\nreturn v['a'] + one()",
    "unstacked": "v = tf.unstack(read(n))\nreturn tf.stack([v[0] + one()] + v[1:])",
    "columns": "v = tf.io.decode_csv(tf.as_string(n) + ',x', [0, ''])\nreturn v[0] + one(), v[1]",
    "a helper's list": "v = frames(n)\nreturn tf.concat(v + [[one()]], 0)",
    "a list in a pair": "a, v = with_frames(n)\nreturn tf.concat(v + [a + one()], 0)",
    "a list in a statement": "return tf.concat(frames(n) + [[one()]], 0)",
    "the others": "a, *v = read(n), read(n)[:1], read(n)\nreturn tf.concat(v + [a + one()], 0)",
    "a list that was stacked": "v = [read(n), read(n)]\nv = tf.stack(v)\nreturn v + one()",
    "from Python": "v = tf.py_function(read, [n], ['int32'])\nreturn tf.concat(v + [[one()]], 0)",
    "a named tuple": "v = Pair(read(n), read(n))\nreturn v.mask + one()",
    "steps in a list": "steps = []\nif size:\n steps.append(tf.negative)\na = read(n)\n"
    "a += one()\nfor step in steps:\n a = step(a)\nreturn a",
    "draws in a list": "k = []\nfor _ in range(2):\n k.append(one())\na = read(n)\na += k[1]\nreturn a",
    "draws in a dict": "k = {}\nk['a'] = one()\na = read(n)\na += k['a']\nreturn a",
    "a setting taken out": "k = {'a': 1, 'b': 2}\nk.pop('a')\na = read(n)\nreturn a + one() + len(k)",
    "a setting changed": "size = size[0] + 1\na = read(n)\nreturn (a + one())[:size]",
    "a while loop": "k = 0\nwhile k < 2:\n k += 1\na = read(n)\nreturn a + one() * k",
    "a try": "try:\n a = read(n)\nexcept KeyError:\n raise\nb = a + 1\nreturn b + one()",
    "a deleted name": "a = read(n)\nb = a + 1\nb += one()\ndel a\nreturn b",
    "an import": "import math\na = read(n)\nreturn a + one() * math.floor(2.5)",
    "an operator that assigns": "b = (a := read(n)) + 1\nreturn a + b + one()",
}
REFUSED = {
    "a closure": "def more():\n return a * 2\na = read(n)\nreturn more() + one()",
    "an attribute": "v = types.SimpleNamespace()\nv.a = read(n)\nreturn v.a + one()",
    "an object": "v = Example(read(n))\nreturn v.photo + one()",
    "lists in a dict": "v = {'a': []}\nv['a'].append(read(n))\nreturn tf.stack(v['a'] + [read(one())])",
    "a length": "a = read(n)\nk = len(a.shape)\nreturn tf.stack([a + one()] * k)",
    "a shape": "a = read(n)\nk = [tf.size(a), 1]\nreturn tf.reshape(a + one(), k + [1])",
    "a setting of the caller's": "size.append(1)\na = read(n)\nreturn a + one() * len(size)",
    "a generator": "v = (read(n + k) for k in range(2))\nreturn sum(v, one())",
}


def script_of(folder, body):
    function = f"def load(n, size):\n{textwrap.indent(body, ' ')}\n"
    return Script(
        folder, f"{HEAD}{function}ds = tf.data.Dataset.range(4).map(functools.partial(load, size=[1]))\n"
    )


@pytest.mark.parametrize("way", SPLIT)
def test_the_halves_give_what_the_whole_gave(tmp_path, way):
    script = script_of(tmp_path, SPLIT[way])
    before = script.variables["ds"]
    after = script.apply(AddCache(script.stage("map"), fixed_share=0.9))["ds"]
    assert ".cache()" in script.text
    assert (after.element_spec, elements(after)) == (before.element_spec, elements(before))


@pytest.mark.parametrize("way", REFUSED)
def test_no_cut_hands_on_what_a_cache_would_turn_into_a_tensor(tmp_path, way):
    script = script_of(tmp_path, REFUSED[way])
    with pytest.raises(Refused, match=r"cannot be|both of its parts|no fixed part"):
        script.patch(AddCache(script.stage("map"), fixed_share=0.9))
