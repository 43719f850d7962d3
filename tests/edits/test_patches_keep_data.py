"""Every patch of a random script applies, runs, and gives the data that it promises.

The patch is made for one value of the script's setting, and then runs with another.

`PATCH_SEEDS=100:400 pytest tests/edits/test_patches_keep_data.py` tries other scripts.
"""

import contextlib
import os
import random
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from tests.edits.random_scripts import MOTIFS, STYLES, Writer
from tests.edits.scripts import Script
from tfdata_doctor.errors import Refused
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.rules.cache_fixes import AddCache, CompleteCache
from tfdata_doctor.rules.catalog.add_prefetch import AddPrefetch
from tfdata_doctor.rules.catalog.filter_early import DropFirst
from tfdata_doctor.rules.catalog.gather_rows import GatherRows, SliceWindows
from tfdata_doctor.rules.catalog.reduce_memory import BufferFirst
from tfdata_doctor.rules.catalog.relax_order import Unorder
from tfdata_doctor.rules.catalog.shuffle_fill import ShrinkShuffle
from tfdata_doctor.rules.catalog.vectorize_filter import MaskBatches, ParallelizeFilter
from tfdata_doctor.rules.catalog.vectorize_map import DropUnbatch, Vectorize
from tfdata_doctor.rules.catalog.yield_batches import YieldBatches
from tfdata_doctor.rules.element_cache import CacheByElement
from tfdata_doctor.rules.moves import StallFirst
from tfdata_doctor.rules.threads import Parallelize, ReadAtOnce
from tfdata_doctor.tfdata.measure import measure_pipelines
from tfdata_doctor.trace.load import read_trace

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore")]
tf = pytest.importorskip("tensorflow")

SEEDS = range(*map(int, os.environ.get("PATCH_SEEDS", f"0:{len(MOTIFS) + 8}").split(":")))
PICKS = {"skip", "take", "shard", "window"}


def fixes_of(pipeline):
    """Whatever any rule could advise for stages of these kinds, were they slow."""
    written = [stage for stage in pipeline.stages if stage.sites and stage.role is not Role.WRAPPER]
    yield AddPrefetch(written[0])
    for stage in written:
        below, above = stage.chain()[1:], list(stage.above())
        maps = [one for one in below if one.role is Role.MAP][:1]
        if stage.role is Role.MAP:
            yield Parallelize(stage, 3, thread_pool=4 * (stage.id % 2), autotune=stage.id % 3 == 0)
            yield from (Unorder(stage), Vectorize(stage), AddCache(stage))
            yield CacheByElement(stage, most_bytes=1e9)
        if stage.role is Role.BATCH:
            yield Parallelize(stage, 2)
        if stage.role is Role.FILTER:
            yield from (
                MaskBatches(stage),
                ParallelizeFilter(stage, 2),
                AddCache(stage),
            )
        if stage.role in (Role.FILTER, Role.SHARD, Role.WINDOW) and maps:
            yield DropFirst(stage, tuple(maps), 0.5)
        if stage.role in (Role.SHUFFLE, Role.SKIP) and maps:
            yield StallFirst(stage, tuple(maps))
        if stage.role in (Role.PREFETCH, Role.CACHE) and maps:
            yield BufferFirst(stage, tuple(maps), None)
        if stage.role is Role.SHUFFLE:
            yield ShrinkShuffle(stage, 2)
        if stage.role is Role.CACHE:
            yield CompleteCache(stage)
        if stage.role is Role.GENERATOR:
            yield YieldBatches(stage)
        if stage.role is Role.FILE:
            yield ReadAtOnce(next(up for up in above if not up.per_file), stage, 2)
        if stage.role is Role.UNBATCH and len(below) > 1 and above[0].role is Role.BATCH:
            yield DropUnbatch(below[1], below[0], stage, above[0])
        if stage.api == "from_tensor_slices":
            yield from (GatherRows(stage, up) for up in above if up.apis == ("batch",))
            yield from (SliceWindows(stage, up, 0) for up in above if up.api == "flat_map")


class Data(NamedTuple):
    length: int
    epochs: list  # of elements, each a list of arrays

    @classmethod
    def of(cls, dataset):
        epochs = [[tf.nest.flatten(element) for element in dataset.as_numpy_iterator()] for _ in range(2)]
        return cls(int(dataset.cardinality()), epochs)

    def elements(self):
        """Without their noise."""
        return [[[identity(part).tolist() for part in one] for one in epoch] for epoch in self.epochs]

    def rows(self):
        """With the parts of a row together, in no order."""
        rows = (
            [zip(*(identity(part).flat for part in one), strict=True) for one in epoch]
            for epoch in self.epochs
        )
        return [Counter(row for element in epoch for row in element) for epoch in rows]

    def shapes(self):
        return [Counter(np.shape(one[0]) for one in epoch) for epoch in self.epochs]

    def is_reshuffled(self):
        first, second = self.elements()
        return first != second

    def has_new_draws(self):
        return len({frozenset(x for one in epoch for x in np.ravel(one[0])) for epoch in self.epochs}) > 1


def identity(part):
    part = np.asarray(part)
    return np.floor(part) if part.dtype == float else part


def traced(script, side):
    """The script's pipeline as the analysis sees it, with the stages that TensorFlow fuses and adds."""
    with tf.profiler.experimental.Profile(str(script.folder / "logs")):
        list(script.variables[side])
    (trace,) = script.folder.rglob("*.xplane.pb")
    pipelines = measure_pipelines(read_trace(str(trace), lambda share: None), script.context)
    return max(pipelines, key=lambda pipeline: len(pipeline.stages))


def plans_for(script, seed, side):
    """Each fix that has a patch, and two plans of several."""

    def with_patch(plans):
        for plan in plans:
            with contextlib.suppress(Refused):
                yield plan, script.patch(*plan)

    pipeline = traced(script, side)
    script.root = pipeline.root
    fixes = list(fixes_of(pipeline))
    if side == "validation":
        fixes = [replace(fix, is_evaluated=True) if isinstance(fix, AddCache) else fix for fix in fixes]
    single = list(with_patch([fix] for fix in fixes))
    choose = random.Random(seed)
    several = ([fix for (fix,), _ in choose.sample(single, min(3, len(single)))] for _ in range(6))
    return single + list(with_patch(several))[:2]


def data_of(variables):
    return {name: Data.of(variables[name]) for name in ("train", "validation") if name in variables}


def comments(folder):
    return Counter(
        found for path in folder.glob("*.py") for found in re.findall("#.*", path.read_text("utf-8"))
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_every_patch_keeps_the_data(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    for number in range(3):
        (tmp_path / f"{number}.txt").write_text("".join(f"{20 * number + row}\n" for row in range(20)))
    written = Writer(seed).script()
    modules = {name.removesuffix(".py"): text.encode() for name, text in written.files.items()}
    monkeypatch.setenv("SIZE", "4")
    script = Script(tmp_path, modules.pop("train"), **modules)
    # A line that builds both may get its patch for the sake of either.
    side = "validation" if written.is_shared and seed // len(STYLES) % 2 else "train"
    notes, plans = comments(tmp_path), plans_for(script, seed, side)
    offered = {type(fix).__name__ for plan, _ in plans for fix in plan}
    assert written.promised in offered if written.promised else offered
    monkeypatch.setenv("SIZE", "6")
    expected = data_of(script.run())
    for plan, patch in plans:
        print([type(fix).__name__ for fix in plan], patch.diff, sep="\n")  # The last one has failed.
        script.restore()
        found = data_of(script.apply(*plan))
        may_reorder = "reorder" in patch.needs
        for name, data in expected.items():
            is_mixed, differences = (
                name in ("train", side) or data.is_reshuffled(),
                " ".join(patch.conditions),
            )
            check(data, found[name], written, may_reorder and is_mixed, differences)
            may_freeze = name == "validation" and "the first one's order" in differences
            assert found[name].is_reshuffled() or not data.is_reshuffled() or may_freeze
        assert comments(tmp_path) >= notes


def check(before, after, written, may_reorder, differences):
    stages = written.stages
    assert after.length == before.length or before.length == tf.data.UNKNOWN_CARDINALITY
    assert after.has_new_draws() or not before.has_new_draws() or "the same few rows" in differences
    # TensorFlow fuses a shuffle with a repeat beside it, and then draws other orders from the same seed.
    if not may_reorder and not {"shuffle", "repeat"} <= set(stages):
        assert after.elements() == before.elements()
    # What is picked or dropped after a shuffle is a random choice already.
    shuffled = stages[stages.index("shuffle") :] if "shuffle" in stages else []
    picks, drops_remainder = PICKS.intersection(shuffled), "True" in "".join(written.files.values())
    if not picks:
        assert after.shapes() == before.shapes()
    if not picks and not (drops_remainder and (shuffled or may_reorder)):
        assert after.rows() == before.rows()
