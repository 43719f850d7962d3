"""Waiting costs time only while the model stands still."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.built import Built
from tfdata_doctor.context import Context
from tfdata_doctor.pipeline.signals import Spans, count, product

STEPS = 20


def reading(read_ms, dispatch_ms=1):
    """A host that reads, hands the step on, and reads again. Also returns when each step's data came."""
    built, starts = Built(), [step * (read_ms + dispatch_ms) for step in range(STEPS)]
    for start in starts:
        built.call(start, start + read_ms, "Root::FlatMap", "Root::FlatMap[0]::TFRecord", cpu_budget=8)
    return built, [start + read_ms for start in starts]


def running(read_ms, model_ms):
    built, ready = reading(read_ms)
    spans, free = [], -1
    for at in (-1, *ready):
        spans.append((max(at, free), free := max(at, free) + model_ms))
    return built, spans


def by_kernels(built, spans):
    for start, end in spans:
        built.on_device("gemm", start, end)
    built.on_device("7", 0, 1000, line="Steps")
    return built.pipeline()


def by_tpu_ops(built, spans):
    built.on_device("while", spans[0][0], spans[-1][1], "TPU:0", "XLA Ops")
    for (_, end), (start, _) in pairwise(spans):
        built.on_device("infeed.3", end, start, "TPU:0", "XLA Ops")
    return built.pipeline()


def by_ops_of_the_reading_graph(built, spans, graph_run=77):
    for event in built.events:
        event["args"] |= {"id": 77} if event["name"].endswith("DoCompute") else {}
    for start, end in spans:
        built.event(5, "ExecutorState::Process", start, end, id=graph_run)
        built.event(5, "model/layer:PyFunc", start, end)
    return built.pipeline()


def by_the_collectors_timing(built, spans):
    built.event(9, "the capture's start", -1, 0)
    return built.pipeline(Context(model_step_s=(spans[0][1] - spans[0][0]) / 1e3))


@pytest.mark.parametrize(
    "seen", [by_kernels, by_tpu_ops, by_ops_of_the_reading_graph, by_the_collectors_timing]
)
@pytest.mark.parametrize(("read_ms", "lost", "ceiling"), [(29, 1 / 3, 1.5), (19, 0, 1), (9, 0, 1)])
def test_only_waiting_that_the_model_does_not_cover_is_lost(seen, read_ms, lost, ceiling):
    pipeline = seen(*running(read_ms, model_ms=20))
    assert pipeline.host_wait_fraction == pytest.approx(read_ms / (read_ms + 1))
    assert (pipeline.input_wait_fraction, pipeline.ceiling_speedup) == pytest.approx(
        (lost, ceiling), abs=0.02
    )
    assert pipeline.verdict == ("input_bound" if lost else "not_input_bound")
    assert sum(stage.wait_ms for stage in pipeline.stages) == pytest.approx(
        pipeline.wait_ms * STEPS, abs=1e-3
    )
    assert all((finding.predicted_speedup or 1) <= ceiling for finding in pipeline.findings)
    assert bool(pipeline.findings) == bool(lost)
    assert "the model keeps running meanwhile" in " ".join(pipeline.notes)


def test_a_model_that_runs_behind_the_host_needs_no_prefetch():
    assert "add-prefetch" not in [finding.rule for finding in by_kernels(*running(29, 20)).findings]


def test_ops_of_another_graph_run_may_be_a_stages_and_cover_nothing():
    pipeline = by_ops_of_the_reading_graph(*running(29, 20), graph_run=78)
    assert pipeline.input_wait_fraction == pipeline.host_wait_fraction


def test_the_devices_share_and_lane():
    built, spans = running(29, 20)
    for start, _ in spans:
        built.on_device("gemm", start, start + 10, "GPU:1")
    pipeline = by_kernels(built, spans)
    assert pipeline.device_busy_fraction == pytest.approx((20 + 10) / 2 / 30)
    assert {length for _, length in pipeline.timelines[0].device[1:-1]} == {20}


def test_a_collective_keeps_the_device_busy_but_covers_no_wait():
    built, spans = running(29, 20)
    built.on_device("ncclAllReduce", 0, 600, line="Stream #9")
    pipeline = by_kernels(built, spans)
    assert (pipeline.device_busy_fraction, pipeline.input_wait_fraction) == pytest.approx(
        (1, 1 / 3), abs=1e-3
    )


def test_a_device_without_kernels_gives_bounds():
    built, _ = reading(29)
    built.on_device("MemcpyH2D", 0, 1)
    pipeline = built.pipeline()
    assert (pipeline.device_busy_fraction, pipeline.input_wait_range) == (None, (0, pytest.approx(29 / 30)))
    assert "up to 97%" in pipeline.summary
    assert "`tfdata-doctor run train.py` settles it" in " ".join(pipeline.notes)
    assert {finding.speedup_range[0] for finding in pipeline.findings if finding.speedup_range} == {1}


@pytest.mark.parametrize(
    ("step", "context", "bounded"),
    [
        ("time.sleep", None, True),
        ("EagerLocalExecute: __inference_train_9", None, False),
        ("time.sleep", Context(tensorflow="2.21.0"), False),
    ],
)
def test_bounds_are_given_only_where_nothing_shows_the_model(step, context, bounded):
    built, ready = reading(29)
    for at in ready:
        built.event(0, step, at, at + 1)
    assert (built.pipeline(context).input_wait_range is not None) == bounded


@pytest.mark.parametrize(("kernels_from", "alone"), [(4, 0.2), (0, 0)])
def test_copies_that_run_alone_get_advice_apart_from_the_verdict(kernels_from, alone):
    built, ready = reading(0.01, 19.99)
    for at in ready:
        built.on_device("MemcpyH2D", at, at + 4, line="Stream #8(MemcpyH2D)")
        built.on_device("gemm", at + kernels_from, at + 19)
    pipeline = built.pipeline()
    assert (pipeline.verdict, pipeline.device_copy_fraction) == ("not_input_bound", alone)
    assert [finding.rule for finding in pipeline.findings] == ["device-copies"] * bool(alone)
    assert all("at most 1.2×" in finding.evidence for finding in pipeline.findings)


@pytest.mark.parametrize(("call_ms", "advised"), [(5, True), (1, False)])
def test_a_one_step_capture_shows_whether_the_buffer_will_run_dry(call_ms, advised):
    built = Built()
    built.event(9, "train", 0, 60, step_num=2)
    built.call(1, 1.02, "Root::Prefetch", cpu_budget=8)
    for start in range(2, 2 + 10 * call_ms, call_ms):
        built.stage(1, "Root::Prefetch::Batch::Map", start, start + call_ms)
        built.stage(1, "Root::Prefetch::Batch::Map::Range", start, start + 0.001)
        built.function(1, 2, start + 0.002, start + call_ms, "DecodeJpeg")
    built.stage(1, "Root::Prefetch::Batch", 2, 2 + 10 * call_ms, batch_size=32)
    pipeline = built.pipeline()
    assert (pipeline.verdict, pipeline.weak_evidence) == ("inconclusive", True)
    assert ("it will run dry: behind it, map needs about 160 ms" in " ".join(pipeline.notes)) == advised
    assert [finding.rule for finding in pipeline.findings[:1]] == ["parallelize-map"] * advised


SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 6)), min_size=1, max_size=8).map(
    lambda pairs: Spans(np.array([at for at, _ in pairs]), np.array([at + length for at, length in pairs]))
)


@given(SPANS, SPANS)
def test_spans_and_signals_agree_with_counting_each_instant(mine, theirs):
    instants = np.arange(-1, 40)
    a, b = (
        ((spans.start <= instants[:, None]) & (instants[:, None] < spans.end)).sum(1)
        for spans in (mine, theirs)
    )
    assert mine.without(theirs).running().at(instants).tolist() == ((a > 0) & (b == 0)).tolist()
    assert product(mine.running(), theirs.running()).at(instants).tolist() == (a * b).tolist()
    assert count([mine.running(), theirs.running()]).at(instants).tolist() == (a + b).tolist()
