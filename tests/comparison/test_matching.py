import dataclasses

import pytest

import tfdata_doctor
from tests.report.support import sample, with_stages
from tfdata_doctor import compare
from tfdata_doctor.comparison.matching import match_stages
from tfdata_doctor.result import Op


def labels(before, after):
    (change,) = compare(before, after).pipelines
    return [tuple(cost and cost.label for cost in (stage.before, stage.after)) for stage in change.stages]


def test_stages_match_across_fusion():
    assert labels(sample("missing_prefetch"), sample("healthy")) == [
        ("TFRecordDataset", "TFRecordDataset"),
        ("repeat", "repeat"),
        ("map, batch(8)", "map + batch(8)"),
        (None, "prefetch"),
    ]


def test_stages_match_across_reordering_and_whoever_added_the_prefetch():
    assert labels(sample("sequential_map"), sample("healthy"))[1:] == [
        ("repeat", "repeat"),
        ("map + batch(8)", "map + batch(8)"),
        ("prefetch (added by TF)", "prefetch"),
    ]


def test_a_map_is_known_by_its_ops_when_its_branch_and_function_change():
    assert ("map #2", "map #1") in labels(sample("slow_zip_branch"), sample("deep_pipeline"))


def chain(*maps):
    """From the source on. Each map is (its op, its dataset's name)."""
    pipeline = with_stages(4, lambda n: n - 1)
    stages = [
        dataclasses.replace(
            pipeline.stages[0],
            id=n,
            parent=n - 1 if n else None,
            label=op,
            calls_in_code=("map",),
            name=name,
            fused="fused" in name,
            ops=(Op(op, 1, 1),),
            top_op=op,
            function=None,
            source=None,
        )
        for n, (op, name) in enumerate(reversed(maps))
    ]
    return dataclasses.replace(pipeline, stages=tuple(stages))


def matched(before, after):
    return [
        tuple(" ".join(row.stage.label for row in rows) for rows in (match.before, match.after))
        for match in match_stages(before, after)
    ]


def test_a_removed_map_does_not_shift_the_others():
    before, after = chain(("Parse", ""), ("Decode", ""), ("Crop", "")), chain(("Parse", ""), ("Crop", ""))
    assert matched(before, after) == [("Parse", "Parse"), ("Decode", ""), ("Crop", "Crop")]


def test_maps_that_tensorflow_fused_match_their_parts():
    apart, fused = (
        chain(("Parse", ""), ("Decode", ""), ("Crop", "")),
        chain(("Decode", "fused(fused(a,b),c)")),
    )
    assert matched(apart, fused) == [("Parse Decode Crop", "Decode")]
    assert matched(fused, apart) == [("Decode", "Parse Decode Crop")]


def test_thousands_of_stages_match():
    pipeline = with_stages(5000, lambda n: n - 1)
    assert all(match.before[0].stage is match.after[0].stage for match in match_stages(pipeline, pipeline))


@pytest.mark.tensorflow
def test_stages_match_after_real_fixes():
    tf = pytest.importorskip("tensorflow")

    def jitter(x):
        return tf.random.uniform([64, 64]) * tf.cast(x, tf.float32)

    def recorded(calls):
        ds = tf.data.Dataset.range(4).repeat()
        ds = ds.interleave(
            lambda _: tf.data.Dataset.from_tensor_slices([1] * 50), 2, num_parallel_calls=calls
        )
        ds = ds.map(jitter, num_parallel_calls=calls).shuffle(4)
        return tfdata_doctor.diagnose_dataset(ds.batch(8, num_parallel_calls=calls), steps=40)

    before, after = recorded(None), recorded(2)
    kinds = [{stage.kind for stage in side.pipelines[0].stages} for side in (before, after)]
    assert {"Interleave", "Map"} <= kinds[0] - kinds[1]
    assert {(label, label) for label in ("interleave(2)", "map", "shuffle(4)", "batch(8)")} <= set(
        labels(before, after)
    )
