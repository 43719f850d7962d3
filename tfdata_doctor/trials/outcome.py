"""What `tune` returns, and its text."""

import textwrap
from dataclasses import dataclass
from typing import Any

from tfdata_doctor.terminal import printable
from tfdata_doctor.units import plural, times

_WIDTH = 80


@dataclass(frozen=True)
class Change:
    """A change that was kept. Both speed-ups are over the pipeline with the earlier changes made."""

    rule: str
    summary: str
    code: str
    predicted_speedup: float | None
    measured_speedup: float


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """The faster dataset and how it was made. If no change won, `dataset` is the one passed in."""

    dataset: Any
    speedup: float  # of the whole loop, measured against the dataset passed in
    changes: tuple[Change, ...]
    notes: tuple[str, ...]  # what was not done, and why

    def __repr__(self) -> str:
        count = len(self.changes)
        headline = f"{times(self.speedup)} faster, with {plural(count, 'change')}"
        if any(".cache()" in change.code for change in self.changes):
            headline += ", once the first epoch has filled the cache"
        blocks = [headline if count else "No change was made"]
        for number, change in enumerate(self.changes, 1):
            predicted = f" (predicted {times(change.predicted_speedup)})" if change.predicted_speedup else ""
            blocks.append(
                f"{number}. {change.rule} · measured {times(change.measured_speedup)}{predicted}\n"
                f"{_wrap(change.summary[0].upper() + change.summary[1:] + '.', '   ')}\n"
                f"{textwrap.indent(change.code, ' ' * 7)}"
            )
        if self.notes:
            blocks.append("\n".join(_wrap(note, "- ") for note in self.notes))
        return printable("\n\n".join(blocks))


def _wrap(text: str, first: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=first, subsequent_indent=" " * len(first), break_on_hyphens=False
    )
