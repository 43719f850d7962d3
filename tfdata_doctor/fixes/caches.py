"""Fixes that do work once, and read its results in later epochs."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfdata_doctor.fixes.fix import Fix, Need
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting

CACHED_READ_NS = 2_000  # per element
DEALING_NS = 1_000  # per tensor


def _read_back(work: Work, stage: Stage, more_ns: float = 0.0) -> Work:
    read_ns = more_ns + CACHED_READ_NS * max(
        work.calls, stage.cost.function_calls if stage.role is Role.MAP else 0
    )
    return Work(work.stage, own_ns=read_ns, cpu_ns=read_ns, calls=work.calls, inner=work.inner)


@dataclass(frozen=True)
class AddCache(Fix):
    """A cache follows `stage`, or the fixed part of its function if the rest is random."""

    stage: Stage
    size: int | None = None  # in bytes
    on_disk: bool = False
    fixed_share: float = 1.0  # of the stage's own work
    needs = frozenset[Need]({"cache"})

    @property
    def is_partial(self) -> bool:
        return self.fixed_share < 1

    @property
    def dealing_ns(self) -> float:
        """Shuffled rows that were cached in batches are split off, shuffled and batched again."""
        batches = [below for below in self.stage.walk() if below.role is Role.BATCH]
        if not batches or all(below.role is not Role.SHUFFLE for below in batches[0].walk()):
            return 0.0
        parts = len(str(self.stage.parameters.get("types", "")).split())
        return DEALING_NS * parts * self.stage.cost.calls * (batches[0].count("batch_size") or 1)

    def effect(self, model: Model) -> Model:
        def cached(work: Work) -> Work:
            read = _read_back(work, self.stage, self.dealing_ns)
            if not self.is_partial or not work.inputs:
                return read
            return work.own_scaled(1 - self.fixed_share)._replace(
                inputs=(read._replace(stage=work.inputs[0].stage),)
            )

        return model.edit(self.stage.id, cached)

    @property
    def code(self) -> str:
        below = {api for stage in self.stage.walk() for api in stage.apis}
        lines = ["ds = ds.map(decode)  # only work that is the same in every epoch"] * (
            self.stage.role is Role.MAP
        )
        lines.append('ds = ds.cache("/local/disk/cache")' if self.on_disk else "ds = ds.cache()")
        lines += ["ds = ds.shuffle(size)  # or every epoch has the first one's order"] * ("shuffle" in below)
        lines += ["ds = ds.repeat(epochs)  # moved here from before the cache"] * ("repeat" in below)
        return "\n".join(lines + ["ds = ds.map(augment)  # the random part"] * self.is_partial)

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"bytes": self.size} if self.size else {}

    @property
    def conditions(self) -> tuple[str, ...]:
        # Even data that fits takes memory that the job may need, so that condition always stays.
        return "there is a second epoch", "the disk keeps up" if self.on_disk else "the data fits in memory"


@dataclass(frozen=True)
class CompleteCache(Fix):
    """The cache that `stage` is gets read to its end."""

    stage: Stage
    needs = frozenset[Need]({"cache"})

    def effect(self, model: Model) -> Model:
        return model.edit(self.stage.id, lambda work: _read_back(work, self.stage))

    @property
    def code(self) -> str:
        return "ds = ds.take(count).cache().repeat(epochs)"

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"existing": True}
