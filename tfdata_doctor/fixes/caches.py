"""Fixes that do work once, and read its results in later epochs."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfdata_doctor.fixes import snippets
from tfdata_doctor.fixes.fix import Fix, Need
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting

CACHED_READ_NS = 2_000  # per element
SECOND_EPOCH = "there is a second epoch"


@dataclass(frozen=True)
class _ReadBack(Fix):
    stage: Stage

    def effect(self, model: Model) -> Model:
        elements = self.stage.cost.function_calls if self.stage.role is Role.MAP else 0

        def read_back(work: Work) -> Work:
            read_ns = CACHED_READ_NS * max(work.calls, elements)
            return Work(work.stage, own_ns=read_ns, cpu_ns=read_ns, calls=work.calls, inner=work.inner)

        return model.edit(self.stage.id, read_back)


@dataclass(frozen=True)
class AddCache(_ReadBack):
    """A cache follows `stage`."""

    size: int | None = None  # in bytes
    on_disk: bool = False
    after_random: bool = False
    needs = frozenset[Need]({"cache"})

    @property
    def code(self) -> str:
        # Freezing the order of an interleave's files loses nothing that a later shuffle cannot mend.
        ordering = [
            stage
            for stage in self.stage.walk()
            if stage.role is not Role.SHUFFLE or all(up.role is not Role.INTERLEAVE for up in stage.above())
        ]
        later = _shuffle_and_repeat_in(ordering)
        call = 'cache("/local/disk/cache")' if self.on_disk else "cache()"
        call += "".join(".shuffle(size)" if name == "shuffle" else ".repeat()" for name in later)
        pattern = "ds = ds.map(fn)" if self.stage.role is Role.MAP else "ds = ds"
        code = snippets.followed_by(self.stage.site(), pattern, call)
        code = f"ds = ds.map(fixed_part).{call}.map(random_part)" if self.after_random else code
        # The shuffle inside `list_files` is no call of the user's, and does no harm where it is.
        moved = _shuffle_and_repeat_in([stage for stage in ordering if not stage.site("list_files")])
        return f"# Remove the earlier {' and '.join(moved)}.\n{code}" if moved else code

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"bytes": self.size} if self.size else {}

    @property
    def conditions(self) -> tuple[str, ...]:
        # Even data that fits takes memory that the job may need, so that condition always stays.
        return SECOND_EPOCH, "the disk keeps up" if self.on_disk else "the data fits in memory"


@dataclass(frozen=True)
class CompleteCache(_ReadBack):
    """The cache that `stage` is gets read to its end."""

    may_be_filling: bool = False

    @property
    def code(self) -> str:
        comment = "  # take before the cache, repeat after it" * self.may_be_filling
        return f"ds = ds.take(count).cache().repeat(){comment}"

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"existing": True}

    @property
    def conditions(self) -> tuple[str, ...]:
        return (SECOND_EPOCH,) * self.may_be_filling


def _shuffle_and_repeat_in(stages: list[Stage]) -> list[str]:
    return [api for api in ("shuffle", "repeat") if any(api in stage.apis for stage in stages)]
