"""What must not be changed, and what needs permission."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.trials import changes
from tests.trials.support import Dataset, as_written, find, values, waits, with_every_default_change
from tfdata_doctor.calls.live import reading, rebuild
from tfdata_doctor.errors import Refused
from tfdata_doctor.trials import side_effects, stand_ins

pytestmark = pytest.mark.tensorflow


def make_parallel(ds, index=0):
    return changes.parallel(ds, find(ds, "map", index), 4)


def three_each(x):
    return Dataset.from_tensors(x).repeat(3)


def test_unseeded_random_ops_need_no_permission():
    assert make_parallel(Dataset.range(9).map(lambda _: tf.random.uniform([]))).needs == set()


def test_python_needs_permission_even_deep_in_a_function():
    nested = tf.function(lambda x: tf.cond(x > 2, lambda: waits(0)(x), lambda: x))
    assert make_parallel(Dataset.range(9).map(nested)).needs == {"python-threads"}


def test_running_python_earlier_or_on_another_thread_needs_permission():
    ds = Dataset.range(9).map(waits(0)).map(tf.square).batch(2)
    made = [
        make_parallel(ds, 0),
        make_parallel(ds, 1),
        changes.parallel(ds, ds, 2),
        changes.final_prefetch(ds),
    ]
    assert [change.needs for change in made] == [{"python-threads"}] * 4
    assert make_parallel(Dataset.range(9).map(waits(0), 2)).needs == set()  # It runs on threads already.
    assert make_parallel(Dataset.range(9).map(tf.square).map(waits(0))).needs == set()


@pytest.mark.parametrize("is_random", [False, True])
def test_nothing_is_the_first_to_read_ahead_of_a_variable(is_random):
    def shifted(x):
        return x + step + (tf.random.uniform([], 0, 2, tf.int64) if is_random else 0)

    step = tf.Variable(0, dtype=tf.int64)
    ds = as_written(Dataset.range(9).map(shifted).map(tf.square))
    for make in (make_parallel, lambda ds: make_parallel(ds, 1), changes.final_prefetch):
        with pytest.raises(Refused, match="stale values"):
            make(ds)
    assert make_parallel(ds.prefetch(2)).needs <= ({"reorder"} if is_random else set())


def test_interleaved_generators_need_permission():
    def generated(_):
        return Dataset.from_generator(lambda: range(3), output_signature=tf.TensorSpec([], tf.int64))

    ds = Dataset.range(4).interleave(generated, 2)
    assert changes.read_at_once(ds, ds).needs == {"python-threads"}


def test_datasets_passed_as_elements_are_not_run_concurrently():
    calls = tf.Variable(0)
    counting = Dataset.range(3).map(lambda _: calls.assign_add(1))
    ds = Dataset.from_tensor_slices([counting, counting]).interleave(lambda inner: inner, 2)
    with pytest.raises(Refused, match="cannot be looked into"):
        changes.read_at_once(ds, ds)


def test_seeded_random_ops_need_permission():
    assert make_parallel(Dataset.range(9).map(lambda _: tf.random.uniform([], seed=1))).needs == {"reorder"}


def test_a_global_seed_counts_as_a_seed():
    tf.random.set_seed(1)
    try:
        ds = Dataset.range(9).map(lambda _: tf.random.uniform([]))
    finally:
        tf.random.set_seed(None)
    assert make_parallel(ds).needs == {"reorder"}


def test_a_random_generator_needs_permission_and_is_not_advanced_by_trials():
    generator = tf.random.Generator.from_seed(1)
    state = generator.state.numpy()
    ds = Dataset.range(9).map(lambda _: generator.uniform([]))
    assert len(set(values(stand_ins.Trials().copy(ds)))) == 9
    assert np.array_equal(generator.state.numpy(), state)
    assert make_parallel(ds).needs == {"reorder"}


def test_variables_and_tables_stay_live():
    offset = tf.Variable(0, dtype=tf.int64)
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    changed, made = with_every_default_change(Dataset.range(3).map(lambda x: table.lookup(x) + offset))
    offset.assign(10)
    table.insert(np.int64([1]), np.int64([5]))
    assert (made, values(changed)) == (1, [10, 15, 10])


def test_a_function_is_not_traced_again():
    ds = Dataset.range(3)
    for power in (1, 10):
        ds = ds.map(lambda x: x + power)  # noqa: B023 - the trap under test
    changed, made = with_every_default_change(ds)
    assert (made, values(changed)) == (2, [11, 12, 13])


def test_a_seeded_shuffle_starts_again_and_the_original_goes_on():
    def shuffled():
        return Dataset.range(20).shuffle(20, seed=1).map(lambda x: x + 1)

    reference, ds = shuffled(), shuffled()
    epochs = [values(reference) for _ in range(2)]
    assert values(ds) == epochs[0] != epochs[1]
    changed, _ = with_every_default_change(ds)
    values(stand_ins.Trials().copy(ds))
    assert values(changed) == epochs[0]
    assert values(ds) == epochs[1]


def test_a_split_by_an_unseeded_fixed_shuffle_does_not_leak():
    shuffled = Dataset.range(100).map(lambda x: x + 1).shuffle(100, reshuffle_each_iteration=False)
    train = shuffled.skip(20).map(lambda x: -x)
    changed, made = with_every_default_change(train)
    assert (made, values(changed)) == (1, values(train))


def test_trials_do_not_move_a_shuffle_that_is_hidden():
    def hidden():
        return tf.data.experimental.from_variant(
            tf.data.experimental.to_variant(Dataset.range(20).shuffle(20, seed=1)),
            tf.TensorSpec([], tf.int64),
        )

    def captured():
        inner = Dataset.range(20).shuffle(20, seed=1)
        return Dataset.range(1).flat_map(lambda _: inner)

    for build in (hidden, captured):
        ds = build()
        assert len(values(stand_ins.Trials().copy(ds))) == 20
        assert values(ds) == values(build())


def test_trials_write_no_file_cache(tmp_path):
    ds = Dataset.range(5).cache(str(tmp_path / "cache")).map(lambda x: x + 1)
    assert values(stand_ins.Trials().copy(ds)) == [1, 2, 3, 4, 5]
    assert list(tmp_path.iterdir()) == []


class Reader:
    def __init__(self, rows):
        self.rows, self.position = rows, 0

    def shared(self):
        yield from self._rows()

    def _rows(self):
        return self.rows

    def resuming(self):
        self.position += 1
        yield self.position

    def afresh(self):
        yield from range(self.position + 3)


def generated(function):
    return Dataset.from_generator(function, output_signature=tf.TensorSpec([], tf.int64))


def test_what_trials_would_change_is_not_run(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    once = iter(range(5))

    def remember(x):
        table.insert(x, x)
        return x

    def log(x):
        tf.print(x, output_stream=f"file://{tmp_path}/log")
        return x

    def from_shared():
        yield from once

    for ds, reason in [
        (Dataset.range(5).map(remember), "updates a table"),
        (Dataset.range(5).snapshot(str(tmp_path)), "writes files"),
        (Dataset.range(5).map(log), "writes files"),
        (generated(lambda: once), r"same iterator, file or queue \(once\)"),
        (generated(from_shared), "same iterator"),
        (generated(functools.partial(map, abs, once)), "same iterator"),
        (generated(Reader(once).shared), r"\(Reader.rows\)"),
        (Dataset.range(2).flat_map(lambda _: generated(from_shared)), "same iterator"),
        (Dataset.range(5).map(lambda _: tf.py_function(lambda: next(once), [], tf.int64)), "same iterator"),
        (generated(Reader(once).resuming), "assigns to Reader.position"),
    ]:
        with pytest.raises(Refused, match=reason):
            side_effects.check_can_be_tried(reading.graph_of(ds))
    assert next(once) == 0
    side_effects.check_can_be_tried(
        reading.graph_of(generated(Reader(once).resuming)), frozenset({"python-threads"})
    )
    for harmless in (lambda: iter(range(5)), Reader(once).afresh, lambda: Reader([1]).resuming()):
        ds = generated(harmless)
        next(iter(ds))
        side_effects.check_can_be_tried(reading.graph_of(ds))


def test_arguments_that_python_forgets_survive():
    ds = Dataset.range(4).interleave(three_each, 2, num_parallel_calls=2, deterministic=False)
    graph = rebuild.serialised(
        rebuild.rebuild(rebuild.rebuild(ds.ignore_errors(True), [rebuild.rebuild(ds)]))._variant_tensor
    )
    attributes = {name: value for node in graph.node for name, value in node.attr.items()}
    assert (attributes["deterministic"].s, attributes["log_warning"].b) == (b"false", True)


def test_no_background_thread_is_added_after_a_cache_that_follows_a_prefetch():
    ds = as_written(Dataset.range(9).prefetch(2).cache().map(tf.square))
    for make in (make_parallel, changes.final_prefetch):
        with pytest.raises(Refused, match="can lose elements"):
            make(ds)


def test_a_wider_interleave_needs_permission_and_keeps_the_elements():
    ds = Dataset.range(6).interleave(three_each, 2)
    wider = changes.read_at_once(ds, ds, 4)
    found = values(wider.apply())
    assert wider.needs == {"reorder"}
    assert found != values(ds)
    assert sorted(found) == sorted(values(ds))


@pytest.mark.parametrize(
    "follow",
    [
        lambda ds: Dataset.zip(ds, Dataset.range(18)),
        lambda ds: ds.take(5),
        lambda ds: ds.batch(2).skip(1),
        lambda ds: ds.shard(2, 0),
        lambda ds: ds.window(3),
    ],
)
def test_no_reordering_before_a_stage_that_goes_by_position(follow):
    interleave = Dataset.range(6).interleave(three_each, 2)
    with pytest.raises(Refused, match="by their position"):
        changes.read_at_once(follow(interleave), interleave, 4)
