"""What `fix` found, in the words that all its formats share."""

from dataclasses import dataclass
from typing import Any, Literal

from tfdata_doctor.records import to_json
from tfdata_doctor.result import DataFault
from tfdata_doctor.trials.request import MENDING
from tfdata_doctor.units import plural, times

SCHEMA_VERSION = 1
_LIKENESSES = {
    "same_order": "the same elements in the same order",
    "more_padding": "the same elements in the same order, with more of its own padding",
    "other_order": "the same elements in another order",
    "same_shapes": "the same shapes; random draws or another order kept its values from being compared",
}


@dataclass(frozen=True)
class KeptPatch:
    """Both speed-ups are over the script with the earlier changes made."""

    rule: str
    source: str | None
    advice: str
    predicted_speedup: float | None
    measured_speedup: float
    data: str  # what the check showed: a key of `_LIKENESSES`
    needs: tuple[str, ...]
    examples_checked: int = 0

    @property
    def title(self) -> str:
        predicted = f" (predicted {times(self.predicted_speedup)})" if self.predicted_speedup else ""
        where = f" at {self.source}" if self.source else ""
        return f"{self.rule}{where} · measured {times(self.measured_speedup)}{predicted}"

    @property
    def details(self) -> str:
        cache = " The gain starts once the cache is full." if "cache" in self.needs else ""
        checked = f"In a sample of {self.examples_checked:,} examples, the data has {_LIKENESSES[self.data]}."
        return f"{self.advice} {checked}{cache}"


@dataclass(frozen=True)
class FixResult:
    speedup: float  # of the script with the whole diff, over the original
    ceiling_speedup: float | None  # of the original, when its model is fed one batch again and again
    timed: Literal["epochs", "steps"] | None
    loop: str | None  # `file:line` of the loop that was timed
    changes: tuple[KeptPatch, ...]
    notes: tuple[str, ...]
    diff: str
    interrupted: bool
    data_faults: tuple[DataFault, ...] | None = None  # those that the diff leaves; None if unchecked
    mended: tuple[DataFault, ...] = ()  # Their patches are in the diff, and the speed-ups are over them.

    @property
    def on_faults(self) -> list[str]:
        notes = [f"Mended {one.rule} at {one.source}. {one.effect}" for one in self.mended]
        if any(one.patch for one in self.data_faults or ()) and not notes:
            notes.append(
                f"These patches change the data, so they are in the diff only with `--allow {MENDING}`."
            )
        return notes

    @property
    def headline(self) -> str:
        if not self.changes:
            return "No change was made for speed." if self.mended else "No change was made."
        unit = "the later epochs" if self.timed == "epochs" else "the steps"
        ceiling = self.ceiling_speedup
        return (
            f"Training is {times(self.speedup)} faster with {plural(len(self.changes), 'change')}, "
            f"measured on {unit} of the loop at {self.loop}."
        ) + (f" Input that cost nothing would give {times(ceiling)}." if ceiling else "")

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **to_json(self)}
