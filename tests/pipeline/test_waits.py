import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.built import Built, waits_by_kind
from tests.support import EVERY_RUN
from tfdata_doctor import diagnose
from tfdata_doctor.pipeline import waits
from tfdata_doctor.pipeline.signals import Spans, combine
from tfdata_doctor.pipeline.stage import Role, Stage


@pytest.mark.parametrize("run", EVERY_RUN, ids=lambda run: run.name)
def test_the_stages_waits_add_up_to_the_consumers(run):
    pipeline = diagnose(run).pipelines[0]
    assert sum(stage.wait_ms for stage in pipeline.stages) == pytest.approx(
        pipeline.wait_ms * pipeline.steps, rel=1e-4
    )
    assert pipeline.wait_ms / pipeline.step_ms == pytest.approx(pipeline.input_wait_fraction, abs=1e-4)


def test_a_synchronous_stage_owns_what_its_input_does_not():
    built = Built()
    for start in (0, 20, 40):
        built.call(start, start + 10, "Root::Map")
        built.stage(0, "Root::Map::Range", start + 1, start + 4)
    pipeline = built.pipeline()
    assert waits_by_kind(pipeline) == {"Map": 21, "Range": 9}
    assert (pipeline.step_ms, pipeline.input_wait_fraction) == (20, 0.5)
    assert [stage.own_ms_per_step for stage in pipeline.stages] == [0, 7, 3]


def test_a_prefetch_that_waits_passes_the_blame_on():
    built = Built()
    for start in (0, 10, 20):
        built.stage(1, "Root::Prefetch::TFRecord", start, start + 9.5)
        built.call(start + 4, start + 10, "Root::Prefetch")
    assert waits_by_kind(built.pipeline()) == {"TFRecord": 16.5, "Prefetch": 1.5}


def test_a_fill_within_a_skip_is_the_shuffles_stall_alone():
    def spans(start, end):
        return Spans(np.array([start]), np.array([end]))

    shuffle = Stage(Role.SHUFFLE, spans=spans(0, 70), bursts=spans(0, 70))
    skip = Stage(Role.SKIP, inputs=[shuffle], spans=spans(0, 100), bursts=spans(0, 100))
    stalled = waits.attribute(skip, spans(0, 100).running(), Spans.none(), 100)
    assert (skip.burst_wait_ns, shuffle.burst_wait_ns, stalled.integral()) == (30, 70, 100)


def test_a_call_that_began_before_the_capture_is_filled_in():
    built = Built()
    built.call(0, 50, "Root::Prefetch")
    built.stage(1, "Root::Prefetch::Map::Range", 10, 12)
    pipeline = built.pipeline()
    assert waits_by_kind(pipeline) == {"Map": 48, "Range": 2}
    assert (pipeline.bottleneck.kind, pipeline.bottleneck.calls) == ("Map", 0)


def parallel_map(input_ms, function_ms, width, elements=60):
    """As in TensorFlow, one thread fetches inputs, and a slot is held until its result is taken."""
    built, fetched, taken = Built(), 0, [0] * width
    for number in range(elements):
        start = max(fetched, taken[-width]) + 0.001
        fetched = start + input_ms
        built.stage(1, "Root::ParallelMapV2::TFRecord", start, fetched)
        built.function(1, 2 + number % width, fetched, fetched + function_ms, "DecodeJpeg")
        asked = taken[-1] + 0.001
        taken.append(max(fetched + function_ms, asked + 0.001))
        built.call(asked, taken[-1], cpu_budget=16, threadpool_size=16)
        built.stage(0, "Root::ParallelMapV2", asked, taken[-1], parallelism=width)
    return built.pipeline()


def test_a_busy_input_is_not_blamed_while_the_map_has_no_free_slot():
    pipeline = parallel_map(input_ms=2, function_ms=7, width=2)
    assert (pipeline.bottleneck.kind, pipeline.bottleneck.top_op) == ("ParallelMapV2", "DecodeJpeg")
    assert pipeline.bottleneck.wait_share == pytest.approx(7 / 9, abs=0.01)
    # With enough slots the input's 2 ms is the limit, against 9 ms over two slots now.
    assert pipeline.findings[0].rule == "parallelize-map"
    assert pipeline.findings[0].predicted_speedup == pytest.approx(4.5 / 2, rel=0.03)
    assert pipeline.findings[0].next_limit == "TFRecordDataset"


def test_a_slow_function_is_not_blamed_while_its_slots_wait_for_input():
    pipeline = parallel_map(input_ms=10, function_ms=7, width=8)
    assert pipeline.bottleneck.kind == "TFRecord"
    assert pipeline.bottleneck.wait_share == pytest.approx(1 - 0.7 / 8, abs=0.02)
    assert "parallelize-map" not in [finding.rule for finding in pipeline.findings]


@pytest.mark.parametrize("threaded", [False, True])
def test_an_unknown_iterator_is_judged_by_its_events(threaded):
    built = Built()
    for start in (0, 10, 20):
        built.call(start, start + 8, "Root::BrandNewV3")
        built.stage(int(threaded), "Root::BrandNewV3::TFRecord", start + 1, start + 7)
    pipeline = built.pipeline()
    assert (pipeline.stages[1].label, pipeline.stages[1].asynchronous) == ("BrandNewV3", threaded)
    assert waits_by_kind(pipeline) == {"TFRecord": 18, "BrandNewV3": 6}


def test_ids_that_form_a_cycle_change_nothing():
    built = Built()
    for start in (0, 10, 20):
        built.call(start, start + 8, id=1, parent_id=3)
        built.stage(0, "Root::Map", start, start + 8, id=2, parent_id=3)
        built.stage(0, "Root::Map::Range", start, start + 2, id=3, parent_id=2)
    assert waits_by_kind(built.pipeline()) == {"Map": 18, "Range": 6}


SPANS = st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20)), max_size=12)


@given(SPANS, SPANS)
def test_signals_agree_with_counting_tick_by_tick(first, second):
    def signal(pairs):
        start, length = np.array(pairs, np.int64).reshape(-1, 2).T
        return Spans(start, start + length).running()

    def ticks(pairs):
        return np.array(
            [sum(start <= tick < start + length for start, length in pairs) for tick in range(70)]
        )

    assert (
        combine(np.multiply, signal(first), signal(second)).integral() == (ticks(first) * ticks(second)).sum()
    )
    assert signal(first).nonzero().durations.sum() == (ticks(first) > 0).sum()


def test_an_epoch_whose_threads_left_no_events_is_shared_out_like_the_others():
    built = Built()
    for epoch in range(3):
        for start in range(epoch * 40, epoch * 40 + 40, 10):
            built.call(start, start + 8, id=epoch + 1)
            built.stage(0, "Root::Prefetch", start, start + 8, parent_id=epoch + 1, id=epoch + 11)
            if epoch == 2:
                built.stage(1, "Root::Prefetch::BatchV2", start, start + 8, parent_id=13)
                built.stage(1, "Root::Prefetch::BatchV2::TFRecord", start, start + 6)
    assert waits_by_kind(built.pipeline()) == {"BatchV2": 24, "TFRecord": 72}


def prefetch_alone(built, start, name):
    """An epoch of three steps whose background thread left no events."""
    for begin in range(start, start + 30, 10):
        built.call(begin, begin + 8, id=start + 1)
        built.stage(0, "Root::Prefetch", begin, begin + 8, parent_id=start + 1, id=start + 2, name=name)


def test_a_note_says_when_no_epoch_shows_the_inputs():
    built = Built()
    prefetch_alone(built, 0, "PrefetchDataset:1")
    assert any("before prefetch left no events" in note for note in built.pipeline().notes)


@pytest.mark.parametrize(("name", "calls"), [("PrefetchDataset:1", [6]), ("inject/prefetch_Batch", [3, 3])])
def test_a_lost_epoch_of_a_distributed_pipeline_joins_it(name, calls):
    built = Built()
    prefetch_alone(built, 0, name)
    prefetch_alone(built, 40, "PrefetchDataset:9")
    for begin in range(40, 70, 10):
        built.stage(1, "Root::Prefetch::Generator", begin, begin + 8, parent_id=42)
    assert [pipeline.calls for pipeline in built.pipelines()] == calls


def test_a_cheap_parallel_map_that_queues_for_the_pool_passes_the_blame_to_the_one_that_fills_it():
    built, last, costly = Built(), "Root::ParallelMapV2", "Root::ParallelMapV2::ParallelMapV2"
    for start in range(0, 400, 10):
        built.call(start, start + 9.9, threadpool_size=2)
        built.stage(0, last, start, start + 9.9, parallelism=1)
        built.stage(1, costly, start, start + 0.01, parallelism=2)
        built.event(1, "InstantiatedCapturedFunction::RunAsync", start + 0.02, start + 0.03, id=start + 1)
        built.event(5, "ExecutorState::Process", start + 9.7, start + 9.8, id=start + 1)
        built.stage(2, f"{costly}::Range", start + 0.04, start + 0.05)
        built.function(2, 3 + start // 10 % 2, start + 0.06, start + 19.6, "AdjustSaturation")
    bottleneck = built.pipeline().bottleneck
    assert (bottleneck.top_op, bottleneck.wait_share) == ("AdjustSaturation", pytest.approx(1, abs=0.05))


def test_parallel_maps_that_fill_the_pool_together_share_the_blame_by_their_work():
    built, last, costly = Built(), "Root::ParallelMapV2", "Root::ParallelMapV2::ParallelMapV2"
    for start in range(0, 400, 10):
        built.call(start, start + 9.9, threadpool_size=2)
        built.stage(0, last, start, start + 9.9, parallelism=2, autotune="true")
        built.stage(1, costly, start, start + 0.01, parallelism=2, autotune="true")
        built.function(1, 5, start + 0.02, start + 6.52, "ReverseV2")
        built.stage(2, f"{costly}::Range", start + 0.04, start + 0.05)
        built.function(2, 3 + start // 10 % 2, start + 0.06, start + 13.06, "DecodeJpeg")
    bottleneck = built.pipeline().bottleneck
    assert (bottleneck.top_op, bottleneck.wait_share) == ("DecodeJpeg", pytest.approx(2 / 3, abs=0.05))
