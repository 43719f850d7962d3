"""The code that `tune` prints gives the data of the dataset that it returns."""

import functools
import gzip

import pytest
import tensorflow as tf

from tests.trials import changes
from tests.trials.support import Dataset, elements, find, pasted, values
from tfdata_doctor.calls.live import stages

pytestmark = pytest.mark.tensorflow


def scale(x, factor=1):
    return x * factor


class Shift:
    def __init__(self, by):
        self.by = by

    def apply(self, x):
        return x + self.by


SHIFT = Shift(7)


MAPS = [
    lambda ds: ds.map(functools.partial(scale, factor=10)),
    lambda ds: ds.map(SHIFT.apply),
    lambda ds: ds.map(num_parallel_calls=1, map_func=lambda x: scale(x, 3)),
]


@pytest.mark.parametrize("build", MAPS)
def test_a_function_keeps_its_arguments_and_its_object(build):
    ds = build(Dataset.range(9))
    vectorized = changes.vectorize(ds, ds)
    for rewrite in (changes.parallel(ds, ds, 2), vectorized):
        assert values(pasted(rewrite.code, ds, globals())) == values(rewrite.apply()) == values(ds)
    again = vectorized.apply()
    assert changes.parallel(again, find(again, "map"), 2).code == changes.parallel(ds, ds, 2).code


def test_a_call_that_cannot_be_found_is_not_guessed():
    ds = eval("Dataset.range(9).map(functools.partial(scale, factor=10))")
    assert changes.parallel(ds, ds, 2).code.startswith("ds = ds.map(..., ")


def test_a_reader_keeps_its_compression(tmp_path):
    files = [str(tmp_path / f"{index}.gz") for index in range(5)]
    for index, file in enumerate(files):
        with gzip.open(file, "wt") as lines:
            lines.write("\n".join(f"{index}.{line}" for line in range(index + 1)))
    ds = stages.unwrap(tf.data.TextLineDataset(files, "GZIP"))
    wider = changes.read_at_once(ds, ds, 3)
    assert wider.needs == {"reorder"}
    assert values(wider.apply()) == values(pasted(wider.code, ds, {"files": files})) != values(ds)
    ds = stages.unwrap(tf.data.TextLineDataset(files, "GZIP", num_parallel_reads=3))
    unordered = changes.unordered(ds, ds)
    assert sorted(values(unordered.apply())) == sorted(values(ds))
    assert sorted(values(pasted(unordered.code, ds))) == sorted(values(ds))


def test_copies_repeat_every_call_in_full():
    source = Dataset.range(12).repeat()
    ds = source.map(functools.partial(tf.fill, [2]))
    ds = ds.unbatch().prefetch(1)
    ds = ds.filter(lambda x: x != 3)
    ds = ds.map(lambda x: {"row": tf.range(x % 3)})
    ds = ds.padded_batch(2, {"row": [4]}, {"row": tf.constant(-1, tf.int64)}, drop_remainder=True)
    rewrite = changes.copies(ds, ds, 3)
    found = pasted(rewrite.code, ds, {**globals(), "ds": source})
    assert elements(found, 30) == elements(rewrite.apply(), 30)
