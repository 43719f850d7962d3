import pytest

from tests.built import Built
from tfdata_doctor.pipeline.timeline import MOST_POINTS, RESOLUTION


def test_a_cheap_stage_that_is_called_often_does_not_look_busy():
    built = Built()
    built.call(0, 1000, "Root::BatchV2")
    for start in range(1000):
        built.stage(0, "Root::BatchV2::Range", start, start + 0.01)
    batch, source = built.pipeline().timelines[0].lanes
    assert len(source.spans) <= RESOLUTION
    assert sum(length for _, length in source.spans) == pytest.approx(10)
    assert sum(length for _, length in batch.spans) == pytest.approx(990, rel=0.02)


def test_a_long_capture_is_averaged_into_few_points():
    built = Built()
    for start in range(0, 10_000, 10):
        built.call(start, start + 4, "Root::Range")
    series = built.pipeline().series
    assert (series.steps_per_point, series.step_ms, series.wait_ms) == (
        5,
        (10,) * MOST_POINTS,
        (4,) * MOST_POINTS,
    )
