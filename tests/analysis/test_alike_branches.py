import random

import pytest

from tests.built import Built
from tfdata_doctor.pipeline import lanes
from tfdata_doctor.report.outline import outline


def forked(fork, lengths):
    built, start = Built(), 0
    for _ in range(4):
        built.call(start, start + sum(lengths) + 2, f"Root::{fork}")
        for branch, length in enumerate(lengths):
            built.stage(0, f"Root::{fork}[{branch}]::Map", start, start + length)
            built.stage(0, f"Root::{fork}[{branch}]::Map::Range", start, start + length / 10)
            start += length
        start += 3
    return built.pipeline()


@pytest.mark.parametrize("fork", ["Zip", "DirectedInterleave"])
def test_alike_branches_share_their_rows_and_the_blame(fork):
    pipeline = forked(fork, [1] * 18)
    rows = outline(pipeline)[1:]
    assert [(row.stage.label, round(row.wait_share, 2)) for row in rows] == [
        ("map × 18", 0.81),
        ("range", 0.09),
    ]
    assert pipeline.bottleneck == rows[0].stage
    assert len(outline(pipeline, show_folded=True)) == 2 + 2 * 18


def test_a_slow_branch_keeps_its_own_rows():
    pipeline = forked("Zip", [1] * 9 + [30] + [1] * 9)
    assert [row.stage.label for row in outline(pipeline)] == ["zip", "map × 18", "range", "map", "range"]
    assert pipeline.bottleneck.long_name == "Iterator::Root::Zip[9]::Map"


def test_a_few_branches_stay_apart():
    assert len(outline(forked("Zip", [1] * 3))) == 7


def threaded_zip(branches, seed):
    """Each branch is a prefetch with a thread of its own, which works at random times."""
    built, draw = Built(), random.Random(seed)
    for step in range(4):
        start = 100.0 * step
        built.call(start, start + 5 * branches + 1, "Root::Zip")
        for branch in range(branches):
            name, asked = f"Root::Zip[{branch}]::Prefetch", start + 5 * branch
            built.stage(0, name, asked, asked + draw.uniform(1, 4))
            begun = asked + draw.uniform(0, 2)
            built.stage(branch + 1, f"{name}::Map", begun, begun + draw.uniform(2, 5))
            built.stage(branch + 1, f"{name}::Map::Range", begun + 0.5, begun + draw.uniform(0.6, 1.9))
    return [stage.wait_ms for stage in built.pipeline().stages]


@pytest.mark.parametrize("seed", range(3))
def test_branches_that_are_worked_out_together_wait_as_they_do_one_by_one(monkeypatch, seed):
    together = threaded_zip(9, seed)
    monkeypatch.setattr(lanes, "MANY_BRANCHES", 10)
    assert together == pytest.approx(threaded_zip(9, seed), abs=1e-5)
    assert len(set(together)) > 20


def test_the_map_that_draws_the_next_branch_gets_no_advice():
    built = Built()
    for start in range(0, 200, 10):
        built.call(start, start + 9, "Root::DirectedInterleave")
        built.stage(0, "Root::DirectedInterleave::Map", start, start + 8)
        built.stage(0, "Root::DirectedInterleave::Map::Random", start, start + 1)
        built.stage(0, "Root::DirectedInterleave[0]::Range", start + 8, start + 8.5)
    pipeline = built.pipeline()
    assert (pipeline.bottleneck.label, pipeline.bottleneck.added_by_tensorflow) == ("choice of branch", True)
    assert pipeline.bottleneck.id not in [finding.stage for finding in pipeline.findings]
