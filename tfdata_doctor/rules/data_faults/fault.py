"""A kind of fault in the data, and one that was found."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tfdata_doctor.calls.edit import Edit
from tfdata_doctor.rules.data_faults.splits import Splits


class Fault(NamedTuple):
    source: str
    effect: str
    advice: str
    mends: Sequence[Sequence[Edit]] = ()  # The first that can be written is the patch.


class FaultRule(NamedTuple):
    id: str
    summary: str
    when: str
    why: str
    example: str
    instead: str
    catch: str
    check: Callable[[Splits], Iterable[Fault]]
