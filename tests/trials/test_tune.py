"""`tune` from end to end. The planted faults sleep, so that a busy machine cannot hide them."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, example, given, settings

from tests.trials import random_pipelines
from tests.trials.support import Dataset, as_written, elements, values, waits
from tfdata_doctor import TfdataDoctorError, tune
from tfdata_doctor.trials import proposals, timing

pytestmark = pytest.mark.tensorflow

AMPLE_S = 200


@pytest.fixture(autouse=True)
def _short_timings(monkeypatch):
    monkeypatch.setattr(timing, "_WINDOW_S", 0.12)
    monkeypatch.setattr(timing, "_WARM_UP_S", 0.02)


def rules(tuning):
    return [change.rule for change in tuning.changes]


def slow_lookup():
    return Dataset.range(400).shuffle(50, seed=1).map(waits(0.01)).batch(2).prefetch(2)


def test_what_is_not_allowed_is_named_with_its_gain_and_not_done(capsys):
    ds = slow_lookup()
    tuning = tune(ds, step_time=0.002, time_budget=AMPLE_S)
    assert (tuning.dataset is ds, tuning.speedup, tuning.changes) == (True, 1.0, ())
    assert any(note.startswith('Allowing "python-threads" would probably gain ') for note in tuning.notes)
    assert "Trial runs will call map(lambda) [support.py:" in capsys.readouterr().err


def test_an_allowed_change_is_kept_and_the_dataset_passed_in_is_untouched():
    ds = slow_lookup()
    tuning = tune(ds, step_time=0.005, allow=["python-threads"], time_budget=AMPLE_S)
    first = tuning.changes[0]
    assert first.rule == "parallelize-map"
    assert "num_parallel_calls=" in first.code
    assert min(first.predicted_speedup, first.measured_speedup, tuning.speedup) > 1
    assert first.code.splitlines()[0] in str(tuning)
    assert values(tuning.dataset, 8) == values(ds, 8) == values(slow_lookup(), 8)
    assert (tuning.dataset.element_spec, len(tuning.dataset)) == (ds.element_spec, len(ds))


def test_a_generator_through_keras_layers_is_tuned_and_trains():
    def records():
        for index in range(24):
            yield {"word": f"w{index % 3}", "size": np.float32([index])}, np.float32([index % 2])

    features = {"word": tf.TensorSpec([], tf.string), "size": tf.TensorSpec([1])}
    lookup = tf.keras.layers.StringLookup(vocabulary=["w0", "w1", "w2"], output_mode="one_hot")
    rescale = tf.keras.layers.Rescaling(0.5)
    shift = tf.Variable(0.0)

    def encode(example, label):
        word = tf.cast(tf.reshape(lookup(example["word"]), [4]), tf.float32)
        return tf.concat([word, rescale(example["size"]) + shift], 0), waits(0.005)(label)

    ds = Dataset.from_generator(records, output_signature=(features, tf.TensorSpec([1])))
    ds = as_written(ds.map(encode).prefetch(1).repeat().batch(4))
    tuning = tune(ds, step_time=0.02, allow="python-threads", time_budget=AMPLE_S)
    shift.assign(7.0)
    assert rules(tuning)
    assert elements(tuning.dataset, 3) == elements(ds, 3)
    assert elements(tuning.dataset, 1)[0][0][0][-1] == 7.0
    assert tuning.dataset.options().autotune.enabled is False
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    history = model.fit(tuning.dataset, steps_per_epoch=3, epochs=2, verbose=0)
    assert np.isfinite(history.history["loss"]).tolist() == [True, True]


def test_a_change_that_turns_out_slower_is_dropped(monkeypatch):
    monkeypatch.setattr(proposals.Proposer, "_dataset", lambda *_: ds.map(waits(0.1)))
    ds = as_written(Dataset.range(999).map(waits(0.01)))
    tuning = tune(ds, step_time=0.01, allow="python-threads", time_budget=AMPLE_S)
    assert tuning.dataset is ds
    assert any(note.startswith("Tried to add prefetch after") and ": 0." in note for note in tuning.notes)


def test_a_map_that_updates_a_variable_comes_back_with_the_reason_and_the_variable_unchanged():
    calls = tf.Variable(0, dtype=tf.int64)
    ds = Dataset.range(999).map(lambda x: waits(0.01)(x) + calls.assign_add(1)).prefetch(2)
    tuning = tune(ds, allow=["python-threads", "cache"], time_budget=AMPLE_S)
    assert (tuning.dataset is ds, int(calls)) == (True, 0)
    assert any("updates a variable" in note for note in tuning.notes)


def test_a_cache_is_added_only_when_allowed():
    ds = Dataset.range(12).map(waits(0.01)).batch(2).repeat().prefetch(2)
    tuning = tune(ds, step_time=0.002, allow="cache", time_budget=AMPLE_S)
    assert rules(tuning) == ["cache"]
    assert values(tuning.dataset, 14) == values(ds, 14)


def test_a_dataset_with_a_cache_is_timed_as_it_runs_once_that_is_full():
    ds = Dataset.range(6).map(waits(0.02)).cache().repeat().prefetch(2)
    tuning = tune(ds, step_time=0.05, allow="python-threads", time_budget=AMPLE_S)
    assert tuning.dataset is ds
    assert any("epochs after the first" in note for note in tuning.notes)


@pytest.mark.parametrize("length", [1, 3])
def test_a_very_short_dataset_is_no_trouble(length):
    ds = Dataset.range(length).map(waits(0.005))
    assert values(tune(ds, time_budget=AMPLE_S).dataset) == [*range(length)]


def test_an_epoch_that_fits_in_the_buffers_is_still_seen_to_be_slow():
    ds = Dataset.range(6).map(waits(0.01)).prefetch(6)
    assert any(
        'Allowing "python-threads"' in note for note in tune(ds, step_time=0.001, time_budget=AMPLE_S).notes
    )


def test_no_time_means_no_change():
    ds = slow_lookup()
    tuning = tune(ds, allow="python-threads", time_budget=0)
    assert tuning.dataset is ds
    assert "time budget" in tuning.notes[0]


def test_what_trial_runs_would_use_up_comes_back_unread():
    once = iter(range(5))
    ds = Dataset.from_generator(lambda: once, output_signature=tf.TensorSpec([], tf.int64))
    tuning = tune(ds)
    assert "same iterator" in tuning.notes[0]
    assert values(tuning.dataset) == [0, 1, 2, 3, 4]


@settings(max_examples=8, derandomize=True, database=None, deadline=None)
@given(random_pipelines.recipes)
@example(("slices", ["shuffle", "unique", "sample", "scan"], False))  # Its epoch is too short to profile.
def test_default_tuning_keeps_elements_and_order_even_if_every_change_wins(recipe):
    assume(recipe[0] != "resuming generator")  # Trial runs really call it, as tune says before they start.
    ds, expected = (random_pipelines.build(recipe).concatenate(Dataset.range(9)) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "_WINDOW_S", 0.01)
        patch.setattr(timing, "ratios", lambda *_: iter([2.0, 2.0]))
        tuning = tune(ds, step_time=0.0002, time_budget=AMPLE_S)
    assert [change.rule for change in tuning.changes].count("add-prefetch") <= 1
    tuned = tuning.dataset
    assert (tuned.element_spec, tuned.cardinality()) == (expected.element_spec, expected.cardinality())
    assert random_pipelines.two_epochs(tuned) == random_pipelines.two_epochs(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tune([1, 2]), "not a list"),
        (lambda: tune(Dataset.range(0)), "no elements"),
        (lambda: tune(tf.data.TFRecordDataset("no-such-file")), "Reading the dataset failed: no-such-file"),
        (lambda: tune(Dataset.range(3), allow=["speed"]), "Choose from 'python-threads'"),
        (lambda: tune(Dataset.range(3), step_time=-1), "step_time is -1"),
        (lambda: tune(Dataset.range(3), time_budget=float("nan")), "time_budget is nan"),
        (lambda: tune(Dataset.range(3), memory_budget="1GB"), "number of bytes"),
        (lambda: tf.function(lambda: tune(Dataset.range(3)), autograph=False)(), "outside tf.function"),
        (
            lambda: tune(
                tf.distribute.MirroredStrategy(["CPU:0"]).experimental_distribute_dataset(slow_lookup())
            ),
            "Tune it first",
        ),
    ],
)
def test_bad_input_gets_its_cause_and_remedy(call, message):
    with pytest.raises(TfdataDoctorError, match=message):
        call()
