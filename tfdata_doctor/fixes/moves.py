"""Fixes that put a stage before the maps that it follows, or shorten the start of an epoch."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes import snippets
from tfdata_doctor.fixes.fix import Fix, Need
from tfdata_doctor.model.throughput import Mode, Model, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting


@dataclass(frozen=True)
class MoveBefore(Fix):
    """`stage` comes before `maps`, of which the nearest is first."""

    stage: Stage
    maps: tuple[Stage, ...]

    @property
    def mapping(self) -> str:
        return snippets.call_text(self.maps[0].site("map"), "map(fn)")

    @property
    def batches(self) -> list[Stage]:
        """Those that it passes too. It then counts elements, where it counted batches."""
        passed = itertools.takewhile(
            lambda stage: stage is not self.stage, (self.maps[-1], *self.maps[-1].above())
        )
        return [stage for stage in passed if stage.count("batch_size")]

    @property
    def code(self) -> str:
        if not self.batches:
            return f"ds = ds.{own_call(self.stage)}.{self.mapping}"
        size = math.prod(stage.count("batch_size") or 1 for stage in self.batches)
        dropping = ", drop_remainder=True" * bool(self.batches[0].parameters.get("drop_remainder"))
        count = self.stage.count("buffer_size") or "count"
        return f"ds = ds.{self.stage.api}({count} * {size}).{self.mapping}.batch({size}{dropping})"

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset(["reorder"] if self.batches and self.stage.role is Role.SHUFFLE else [])

    @property
    def conditions(self) -> tuple[str, ...]:
        return ("single elements may be shuffled, where whole batches were",) * bool(self.needs)


@dataclass(frozen=True)
class BufferFirst(MoveBefore):
    """The buffer holds elements before a map enlarges them."""

    bytes_saved: int | None

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"bytes_saved": self.bytes_saved} if self.bytes_saved else {}


@dataclass(frozen=True)
class DropFirst(MoveBefore):
    """The maps run only on the share of elements that a filter, shard or window keeps."""

    kept: float

    def effect(self, model: Model) -> Model:
        def lighter(work: Work) -> Work:
            # TensorFlow does not parallelize a map inside a window.
            mode = Mode.INLINE if self.stage.role is Role.WINDOW else work.mode
            return work.own_scaled(self.kept)._replace(mode=mode)

        for stage in self.maps:
            model = model.edit(stage.id, lighter)
        return model

    @property
    def code(self) -> str:
        if self.stage.role is Role.WINDOW:
            return f"ds = ds.{own_call(self.stage)}.map(lambda window: window.{self.mapping})"
        return f"ds = ds.filter(keep_raw_record).{self.mapping}" if self.conditions else super().code

    @property
    def conditions(self) -> tuple[str, ...]:
        return ("the test can be made before the map",) if self.stage.role is Role.FILTER else ()


@dataclass(frozen=True)
class StallFirst(MoveBefore):
    """A shuffle fills, or a skip skips, without running the maps."""

    per_step: float  # how often it does

    def effect(self, model: Model) -> Model:
        return model.with_stall_spared(self.stage.id, [stage.id for stage in self.maps], self.per_step)


@dataclass(frozen=True)
class ShrinkShuffle(Fix):
    stage: Stage
    times: int
    needs = frozenset[Need]({"reorder"})

    def effect(self, model: Model) -> Model:
        return model.with_stall_scaled(self.stage.id, 1 / self.times)

    @property
    def size(self) -> int:
        return max((self.stage.count("buffer_size") or 1) // self.times, 1)

    @property
    def code(self) -> str:
        return snippets.with_arguments(self.stage.site("shuffle"), "ds = ds.shuffle()", buffer_size=self.size)

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"buffer_size": self.size}

    @property
    def conditions(self) -> tuple[str, ...]:
        return ("less mixing is acceptable",)


@dataclass(frozen=True)
class KeepIterator(Fix):
    """One iterator serves every epoch, or every step if `site` makes one for each."""

    steps_per_epoch: int | None
    remaining: float  # the share of start-up that the first epoch has
    site: CallSite | None = None

    def effect(self, model: Model) -> Model:
        # A shuffle still refills in each epoch, but no longer at each step.
        for stage in [stall.stage for stall in model.stalls] if self.site else [None]:
            model = model.with_stall_scaled(stage, 0.0 if self.site else self.remaining)
        return model._replace(fixed_ns=0.0)

    @property
    def code(self) -> str:
        if self.site:
            return "batches = iter(ds.repeat())\nfor step in range(steps):\n    batch = next(batches)"
        return (
            f"steps = {self.steps_per_epoch or 'len(ds)'}  # the batches in one epoch\n"
            "ds = ds.repeat().prefetch(tf.data.AUTOTUNE)\n"
            "model.fit(ds, epochs=epochs, steps_per_epoch=steps)"
        )

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"steps_per_epoch": self.steps_per_epoch} if self.steps_per_epoch else {}


def own_call(stage: Stage) -> str:
    """The user's call, or one like it."""
    arguments = {
        Role.WINDOW: f"{stage.count('window_size')}, shift={stage.count('window_shift')}",
        Role.SHARD: f"{stage.count('num_shards')}, index",
        Role.FILTER: "keep",
        Role.SKIP: "count",
        Role.CACHE: "",
        Role.UNBATCH: "",
        Role.MAP: "fn",
        Role.INTERLEAVE: "fn",
    }.get(stage.role, stage.count("buffer_size") or stage.count("batch_size") or "size")
    return snippets.call_text(stage.site(), f"{stage.api}({arguments})")
