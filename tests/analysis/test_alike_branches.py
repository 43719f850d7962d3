import pytest

from tests.built import Built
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
