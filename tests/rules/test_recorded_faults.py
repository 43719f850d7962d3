"""Each trace is a recipe of benchmarks/faults.py, whose fix `python -m benchmarks.advice` measures."""

import ast
import io
import re
import textwrap

import numpy as np
import pytest

from tests.support import EVERY_RUN, RECORDED, SAMPLES
from tfdata_doctor import diagnose
from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.rules.registry import all_rules
from tfdata_doctor.trace.load import read_file

STORAGE_RULES = {"parallelize-reads", "shard-files", "merge-small-files"}

# fault: (bottleneck, rule, its worst allowed rank, words of its evidence, rules that cannot help)
FAULTS = {
    "taking_turns": ("map", "add-prefetch", 1, "take turns", STORAGE_RULES),
    "random_augmentation": (
        "map + batch(16)",
        "parallelize-map",
        1,
        "one element at a time",
        {"add-prefetch"},
    ),
    "model_caps_the_gain": ("map + batch(18)", "parallelize-map", 1, "one element at a time", set()),
    "next_stage_caps_the_gain": (
        "map + batch(8)",
        "parallelize-map",
        1,
        "Python function",
        {"cpu-saturated"},
    ),
    "read_file_in_a_map": (
        "map + batch(4)",
        "merge-small-files",
        2,
        "a file for every element",
        {"cpu-saturated"},
    ),
    "data_in_ram": ("map + batch(32)", "parallelize-map", 1, "one element at a time", STORAGE_RULES),
    "wide_map_on_a_slow_reader": (
        "TFRecordDataset",
        "parallelize-reads",
        1,
        "one file at a time",
        {"parallelize-map"},
    ),
    "autotuned_interleave": (
        "TFRecordDataset",
        "parallelize-reads",
        1,
        "AUTOTUNE follows the core count",
        {"shard-files"},
    ),
    "generators_in_turn": (
        "from_generator",
        "parallelize-reads",
        1,
        "one generator at a time",
        {"shard-files"},
    ),
    "one_large_file": ("TFRecordDataset", "shard-files", 1, "a single file", {"parallelize-reads"}),
    "a_file_per_record": (
        "TFRecordDataset",
        "merge-small-files",
        2,
        "about 1 record in each",
        {"shard-files"},
    ),
    "costly_filter": ("filter", "outer-parallelism", 1, "no parallel form", {"filter-early"}),
    "batch_of_images": ("batch(32)", "parallelize-batch", 1, "Copying elements", STORAGE_RULES | {"cache"}),
    "batch_of_strings": ("batch(32)", "parallelize-batch", 1, "Copying elements", {"cache"}),
    "decoding_every_epoch": ("map", "cache", 1, "28 kB per element", {"parallelize-map"}),
    "cache_never_completes": ("map", "cache", 1, "never completes: it started over", {"parallelize-map"}),
    "scalar_arithmetic": (
        "map + batch(128)",
        "vectorize-map",
        1,
        "128 calls for each step",
        {"parallelize-map", "cache"},
    ),
    "batch_map_unbatch": ("batch(1024)", "vectorize-map", 1, "batching again", {"add-prefetch"}),
    "shuffle_of_floats": (
        None,
        "reduce-memory",
        1,
        "4.0× larger",
        {rule.id for rule in all_rules() if rule.about_speed},
    ),
    "rare_slow_lookup": ("map", "relax-order", 2, "in order", {"python-bound"}),
    "python_that_computes": ("map + batch(8)", "python-bound", 1, "holds the GIL", {"parallelize-map"}),
    "filter_keeps_a_few_percent": (
        "map",
        "filter-early",
        1,
        "keeps 4%",
        {"parallelize-map", "outer-parallelism"},
    ),
    "a_filter_per_class": (
        "map",
        "filter-early",
        1,
        "5 filters each read the whole dataset",
        {"parallelize-map"},
    ),
    "shard_after_decoding": ("map", "filter-early", 1, r"shard\(4\) keeps 25%", {"parallelize-map"}),
    "skip_after_decoding": ("map", "filter-early", 1, "while skip mapped", {"parallelize-map"}),
    "window_with_a_large_shift": ("map", "filter-early", 1, r"window\(4\) keeps 12%", {"parallelize-map"}),
    "late_shuffle_every_epoch": (
        "map + batch(8)",
        "shuffle-fill",
        1,
        "empties at the end of every epoch",
        {"add-prefetch"},
    ),
    "short_epochs": ("TFRecordDataset", "iterator-restart", 1, "made anew 4 times", {"add-prefetch"}),
    "one_core": ("map + batch(16)", "cpu-saturated", 2, "about 2 cores", {"parallelize-map", "intra-op"}),
    "ops_split_further": ("map + batch(16)", "intra-op", 3, "over 8 threads", {"parallelize-map"}),
    "a_generator_of_rows": ("from_generator", "yield-batches", 1, "32 rows for each step", {"vectorize-map"}),
    "a_dict_of_columns": ("batch(64)", "gather-rows", 1, "19,200 small tensors", {"cache"}),
    "a_test_for_each_number": ("filter", "vectorize-filter", 1, "128 tests for each step", {"cache"}),
    "a_crop_of_a_large_image": ("map + batch(4)", "decode-less", 2, "only 9,216 of its pixels", set()),
    "one_service_worker": (
        "tf.data service",
        "scale-data-service",
        1,
        "has 1 worker",
        {"parallelize-map", "cache"},
    ),
}


def finding(pipeline, rule):
    return next(found for found in pipeline.findings if found.rule == rule)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_stage_and_the_advice(fault):
    label, rule, rank, evidence, useless = FAULTS[fault]
    pipeline = diagnose(RECORDED / fault).pipelines[0]
    rules = [found.rule for found in pipeline.findings]
    assert (pipeline.bottleneck and pipeline.bottleneck.label) == label
    assert rule in rules[:rank]
    assert re.search(evidence, finding(pipeline, rule).evidence)
    assert not useless & set(rules)


def test_every_rule_has_a_recorded_fault():
    # These need an accelerator, a ledger or the collector's record, and are tested elsewhere.
    built = {"device-copies", "fixed-shapes", "parallelize-pydataset", "uncompress-records"}
    built |= {"loop-in-graph", "shrink-first", "work-in-the-loop"}
    assert {rule for _, rule, *_ in FAULTS.values()} | built == {rule.id for rule in all_rules()}


def making_ms(run):
    path = next(run.glob("*.xplane.pb*"))
    trace = read_file(io.BytesIO(path.read_bytes()), path.name)
    events = trace.events
    making = np.isin(events.name, [n for n, name in enumerate(trace.names) if name.endswith("MakeIterator")])
    return Spans(events.start[making], events.end[making]).merged().durations.sum() / 1e6


@pytest.mark.parametrize("run", EVERY_RUN, ids=lambda run: run.name)
def test_the_code_is_python_and_time_is_conserved(run):
    pipeline = diagnose(run).pipelines[0]
    waited_ms = pipeline.wait_ms * pipeline.steps
    assert sum(stage.wait_ms for stage in pipeline.stages) == pytest.approx(waited_ms, rel=1e-3)
    for found in pipeline.findings:
        ast.parse("def build():\n" + textwrap.indent(found.code, " "))
        # The forecast comes from the stages' costs, and the wait from the loop: no fix saves more than that.
        if not any("GIL" in note for note in pipeline.notes):  # Waiting for it hides in the model's step.
            waited = max(pipeline.input_wait_fraction, pipeline.steady_wait_fraction)
            if found.rule == "cache":  # A full one also spares a new iterator most of its making.
                waited += making_ms(run) / (pipeline.step_ms * pipeline.steps)
            assert 0 <= 1 - 1 / (found.predicted_speedup or 1) <= waited + 0.02


def test_the_plumbing_of_a_generator_is_not_named_after_files():
    generator, reader = (
        {stage.label for stage in diagnose(RECORDED / run).pipelines[0].stages if stage.folded}
        for run in ("generators_in_turn", "short_epochs")
    )
    assert generator - reader == {"start of the generator", "its arguments"}
    assert reader - generator == {"next file", "file list"}


def test_a_healthy_pipeline_gets_no_advice():
    pipeline = diagnose(SAMPLES / "healthy").pipelines[0]
    assert (pipeline.verdict, pipeline.bottleneck, pipeline.findings, pipeline.unknowns) == (
        "not_input_bound",
        None,
        (),
        (),
    )


def test_the_prediction_for_the_guides_first_example_is_its_second():
    before, after = (diagnose(SAMPLES / name).pipelines[0] for name in ("sequential_map", "parallel_map"))
    assert before.findings[0].predicted_speedup == pytest.approx(
        before.steady_step_ms / after.steady_step_ms, rel=0.15
    )
    assert "parallelize-map" not in [found.rule for found in after.findings]


@pytest.mark.parametrize(
    ("fault", "limit"),
    [
        ("random_augmentation", "the CPU"),
        ("model_caps_the_gain", "the model"),
        ("next_stage_caps_the_gain", "map"),
    ],
)
def test_the_next_limit_is_named(fault, limit):
    assert diagnose(RECORDED / fault).pipelines[0].findings[0].next_limit == limit


def test_the_wasted_mapping_is_that_of_every_branch():
    pipeline = diagnose(RECORDED / "a_filter_per_class").pipelines[0]
    evidence = next(found.evidence for found in pipeline.findings if "thrown away" in found.evidence)
    kept, wasted_ms = map(float, re.search(r"keeps (\d+)% .* so ([\d.]+) ms", evidence).groups())
    mapping_ms = sum(stage.own_ms_per_step for stage in pipeline.stages if stage.label == "map")
    assert wasted_ms == pytest.approx(mapping_ms * (1 - kept / 100), rel=0.05)


def test_waiting_calls_get_a_larger_thread_pool():
    first = diagnose(RECORDED / "read_file_in_a_map").pipelines[0].findings[0]
    assert first.rule == "parallelize-map"
    assert first.settings["private_threadpool_size"] >= first.settings["num_parallel_calls"] > 2
    assert f"private_threadpool_size = {first.settings['private_threadpool_size']}" in first.code


def test_random_ops_are_never_put_before_a_cache():
    for run in (RECORDED / "random_augmentation", SAMPLES / "parallel_map"):
        cache = finding(diagnose(run).pipelines[0], "cache")
        assert cache.code.index("cache()") < cache.code.index("map(augment)")
        # The size of the map's result says nothing about the size before its random part.
        assert "bytes" not in cache.settings
        assert "size of the cache is not known" in cache.evidence


def test_a_repeat_moves_to_after_the_cache():
    code = finding(diagnose(RECORDED / "taking_turns").pipelines[0], "cache").code
    assert code.index("cache()") < code.index("repeat(")


def test_a_cache_that_fills_for_the_first_time_is_no_fault():
    pipeline = diagnose(RECORDED / "cache_still_filling").pipelines[0]
    assert "cache" not in [found.rule for found in pipeline.findings]
    assert all("the cache is not yet full" in found.condition for found in pipeline.findings)
    assert any("still filling" in unknown.reason for unknown in pipeline.unknowns)


def test_what_if_there_were_more_cores():
    here, larger = (
        diagnose(RECORDED / "random_augmentation", cores=cores).pipelines[0] for cores in (None, 64)
    )
    assert (here.cores, larger.cores) == (2, 64)
    assert here.findings[0].predicted_speedup < 2
    assert larger.findings[0].next_limit == "the model"
    assert larger.findings[0].predicted_speedup == pytest.approx(
        here.step_ms / (here.step_ms - here.wait_ms), rel=0.02
    )


def test_without_a_core_count_the_gain_is_not_guessed():
    unknown, given = (
        diagnose(RECORDED / "sequential_map_tf23", cores=cores).pipelines[0] for cores in (None, 2)
    )
    assert (unknown.findings[0].rule, unknown.findings[0].predicted_speedup) == ("parallelize-map", None)
    assert "--cores N" in unknown.unknowns[0].remedy
    assert given.findings[0].predicted_speedup == pytest.approx(1.9, abs=0.15)
