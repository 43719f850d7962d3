"""The stages that one call of a library made are shown as one."""

import pytest

from tfdata_doctor import diagnose, profile
from tfdata_doctor.report.outline import outline

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")
Dataset = tf.data.Dataset


def windows(folder):
    return tf.keras.utils.timeseries_dataset_from_array(list(range(60)), None, 4, batch_size=4).take(12)


def table(folder):
    (folder / "rows.csv").write_text("a,b\n" + "1,2\n" * 20)
    return tf.data.experimental.make_csv_dataset(str(folder / "rows.csv"), 2).take(12)


def saved(folder):
    return Dataset.load(str(folder / "saved")).take(12)


def resampled(folder):
    classes = Dataset.range(100).map(lambda x: tf.cast(x % 2, tf.int32))
    return classes.rejection_resample(lambda x: x, [0.5, 0.5], [0.4, 0.6], seed=1).take(12)


@pytest.mark.parametrize(
    ("build", "labels"),
    [
        (windows, {"timeseries_dataset_from_array"}),
        (table, {"make_csv_dataset"}),
        (saved, {"load"}),
        (resampled, {"rejection_resample", "map", "range"}),
    ],
)
def test_a_call_is_one_row_that_holds_its_wait_and_cost(tmp_path, build, labels):
    Dataset.range(30).save(str(tmp_path / "saved"), shard_func=lambda x: x % 3)
    with profile(tmp_path / "logs"):
        list(build(tmp_path))
    (pipeline,) = diagnose(tmp_path / "logs").pipelines
    rows = [row for row in outline(pipeline) if not row.stage.added_by_tensorflow or row.stage.part_of]
    assert {row.stage.label for row in rows} == {"take", *labels}
    (call,) = [row for row in rows if row.stage.part_of is not None]
    inside = [stage for stage in pipeline.stages if stage.part_of is not None]
    assert len(inside) > 3
    assert call.parent.stage.label == "take"
    assert "test_library_calls.py:" in call.stage.source
    assert call.wait_share == pytest.approx(sum(stage.wait_share for stage in inside))
    assert call.own_ms_per_step == pytest.approx(sum(stage.own_ms_per_step for stage in inside))
    assert pipeline.bottleneck is None or not pipeline.bottleneck.folded
    assert not [stage for stage in pipeline.stages if "/_" in stage.kind]
    assert len(outline(pipeline, show_folded=True)) == len(pipeline.stages)


def test_windows_that_keras_cuts_out_singly_get_advice(tmp_path):
    with profile(tmp_path) as capture:
        list(tf.keras.utils.timeseries_dataset_from_array(tf.ones((2000, 3)), None, 8, batch_size=64))
    finding = capture.diagnosis.pipelines[0].findings[0]
    assert (finding.rule, finding.needs) == ("gather-rows", ("vectorize",))
    assert "64 windows for each step" in finding.evidence
