"""What `fix` found, in the words that all its formats share."""

from dataclasses import dataclass
from typing import Any, Literal

from tfdata_doctor.records import to_json
from tfdata_doctor.units import plural, times

SCHEMA_VERSION = 1
_ESTABLISHED = {
    "same_order": "The data has the same elements in the same order.",
    "other_order": "The data has the same elements in another order.",
    "same_shapes": "The data has the same shapes and counts; random draws or another order kept its values "
    "from being compared.",
}


@dataclass(frozen=True)
class KeptPatch:
    """Both speed-ups are over the script with the earlier changes made."""

    rule: str
    source: str | None
    advice: str
    predicted_speedup: float | None
    measured_speedup: float
    data: str  # what the check established: a key of `_ESTABLISHED`
    needs: tuple[str, ...]

    @property
    def title(self) -> str:
        predicted = f" (predicted {times(self.predicted_speedup)})" if self.predicted_speedup else ""
        where = f" at {self.source}" if self.source else ""
        return f"{self.rule}{where} · measured {times(self.measured_speedup)}{predicted}"

    @property
    def details(self) -> str:
        cache = " The gain starts once the cache is full." * ("cache" in self.needs)
        return f"{self.advice} {_ESTABLISHED[self.data]}{cache}"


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

    @property
    def headline(self) -> str:
        if not self.changes:
            return "No change was made."
        unit = "the later epochs" if self.timed == "epochs" else "the steps"
        ceiling = self.ceiling_speedup
        return (
            f"Training is {times(self.speedup)} faster with {plural(len(self.changes), 'change')}, "
            f"measured on {unit} of the loop at {self.loop}."
        ) + (f" Input that cost nothing would give {times(ceiling)}." if ceiling else "")

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **to_json(self)}
