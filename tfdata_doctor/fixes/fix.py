"""What every fix has, and the fixes that are no edit of a call."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.pipeline.stage import Stage
from tfdata_doctor.result import Setting

Need = Literal["python-threads", "reorder", "cache", "vectorize"]  # the words of `--allow`


@dataclass(frozen=True)
class Fix:
    def effect(self, model: Model) -> Model:
        """The job once the fix is made."""
        return model

    @property
    def modelled(self) -> bool:
        return type(self).effect is not Fix.effect

    @property
    def code(self) -> str:
        return ""

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {}

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset()

    @property
    def conditions(self) -> tuple[str, ...]:
        """Each completes "if …"."""
        return ("the order of elements may change",) if "reorder" in self.needs else ()


@dataclass(frozen=True)
class Lighten(Fix):
    """A stage, and perhaps all before it, does only a share of its work."""

    stage: Stage
    share: float
    with_inputs: bool = False

    def effect(self, model: Model) -> Model:
        scaled = Work.scaled if self.with_inputs else Work.own_scaled
        return model.edit(self.stage.id, lambda work: scaled(work, self.share))


@dataclass(frozen=True)
class Manual(Fix):
    """Work that the user must do, such as rewriting files. It gains what the fixes that it is `like` do."""

    text: str
    like: tuple[Fix, ...]
    numbers: Mapping[str, Setting] = field(default_factory=dict, hash=False)

    def effect(self, model: Model) -> Model:
        return reduce(lambda changed, fix: fix.effect(changed), self.like, model)

    @property
    def modelled(self) -> bool:
        return bool(self.like)

    @property
    def code(self) -> str:
        return self.text

    @property
    def settings(self) -> Mapping[str, Setting]:
        return self.numbers

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset().union(*(fix.needs for fix in self.like))
