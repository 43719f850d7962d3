import pytest

from tests.built import Built


def loop(*waits, gap=10):
    built, start = Built(), 0
    for wait in waits:
        built.call(start, start + wait, "Root::Range")
        start += wait + gap
    return built


@pytest.mark.parametrize(("wait", "verdict"), [(9.9, "not_input_bound"), (10, "input_bound")])
def test_input_bound_from_a_tenth_of_the_loop(wait, verdict):
    pipeline = loop(*[wait] * 12, gap=100 - wait).pipeline()
    assert (pipeline.verdict, pipeline.weak_evidence) == (verdict, False)
    assert (pipeline.bottleneck is None) == (verdict == "not_input_bound")


def test_fast_calls_are_counted_but_do_not_decide():
    pipeline = loop(0.04, 0.05, 0.06, 0.2).pipeline()
    assert (pipeline.fast_calls, pipeline.verdict) == (2, "not_input_bound")


def test_start_up_counts_but_is_reported_apart():
    pipeline = loop(101, *[1] * 9, gap=19).pipeline()
    assert (pipeline.verdict, pipeline.startup_ms) == ("input_bound", 100)
    assert pipeline.input_wait_fraction == pytest.approx(110 / 300)
    assert (pipeline.steady_step_ms, pipeline.steady_wait_fraction) == (20, 0.05)
    assert "at start-up" in pipeline.summary


@pytest.mark.parametrize(("wait", "verdict"), [(1, "inconclusive"), (30, "input_bound")])
def test_a_single_call_is_measured_against_its_step(wait, verdict):
    built = loop(wait)
    built.event(1, "train", -10, 90, step_num=3)
    built.event(2, "something else", -500, 500)
    pipeline = built.pipeline()
    assert (pipeline.verdict, pipeline.input_wait_fraction, pipeline.weak_evidence) == (
        verdict,
        wait / 100,
        True,
    )
    assert "Capture 20 steps" in pipeline.notes[0]


def test_without_a_step_marker_it_is_measured_against_the_capture():
    built = loop(30)
    built.event(2, "something else", -500, 500)
    assert built.pipeline().input_wait_fraction == 0.03


def test_a_stall_longer_than_the_capture_is_inconclusive():
    built = Built()
    built.stage(1, "Root::Prefetch::Shuffle::TFRecord", 0, 5)
    pipeline = built.pipeline()
    assert (pipeline.verdict, pipeline.calls) == ("inconclusive", 0)
    assert [stage.kind for stage in pipeline.stages] == ["Root", "Prefetch", "Shuffle", "TFRecord"]


def test_a_validation_run_is_no_part_of_a_training_step():
    built = Built()
    for start in (0, 10, 20, 1000, 1010, 1020):
        built.call(start, start + 5, "Root::Map")
    for start in range(100, 900, 100):
        built.call(start, start + 1, id=7)
        built.stage(0, "Root::Range", start, start + 1, parent_id=7)
    assert [(p.calls, p.step_ms, p.input_wait_fraction) for p in built.pipelines()] == [
        (6, 10, 0.5),
        (8, 100, 0.01),
    ]


def test_training_pays_for_its_own_new_iterator_and_not_for_that_of_validation():
    built = Built()
    for start in (0, 10, 20, 1000, 1010, 1020):
        built.call(start, start + 5, id=1 + start // 1000)
        built.stage(0, "Root::Map", start, start + 5, parent_id=1 + start // 1000)
    for start in range(100, 900, 100):
        built.call(start, start + 1, id=7)
        built.stage(0, "Root::Range", start, start + 1, parent_id=7)
    built.event(0, "MakeIterator", 30, 90)
    built.event(0, "MakeIterator", 970, 1000)
    assert built.pipelines()[0].step_ms == 10 + 30 / 6


@pytest.mark.parametrize(("busy", "warned"), [(9.5, True), (5, False)])
def test_an_input_with_little_headroom_is_noted(busy, warned):
    built = Built()
    for start in range(0, 120, 10):
        built.call(start, start + 0.01, "Root::Prefetch")
        built.stage(1, "Root::Prefetch::TFRecord", start + 0.1, start + 0.1 + busy)
    pipeline = built.pipeline()
    assert (pipeline.verdict, "only just keeps up" in " ".join(pipeline.notes)) == ("not_input_bound", warned)


def test_pipelines_that_would_have_one_name_are_numbered():
    built = Built()
    for start in (0, 10, 20):
        for root, wait in ((1, 2), (2, 1)):
            built.call(start + 3 * root, start + 3 * root + wait, id=root)
            built.stage(
                0, "Root::Range", start + 3 * root, start + 3 * root + wait, id=10 + root, parent_id=root
            )
    assert [pipeline.name for pipeline in built.pipelines()] == ["range", "range #2"]
