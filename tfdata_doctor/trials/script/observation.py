"""What one start of the script has shown. It is put together there, where the patched sources can be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tfdata_doctor.result import DataFault, Result
from tfdata_doctor.thresholds import NO_GAIN
from tfdata_doctor.trials.request import PERMISSIONS
from tfdata_doctor.trials.script.choices import Choices, choices
from tfdata_doctor.trials.script.fingerprint import Sample
from tfdata_doctor.trials.script.pace import Pace, Paces

if TYPE_CHECKING:
    from tfdata_doctor.trials.script.leg import Leg


@dataclass
class Observation:
    paces: dict[int, Pace] = field(default_factory=dict)
    samples: dict[int, list[Sample]] = field(default_factory=dict)
    choices: Choices = field(default_factory=lambda: Choices({}, ()))
    data_faults: tuple[DataFault, ...] | None = None
    summary: str = ""  # of the longest loop's diagnosis, or why there is none
    stopped_since: str = ""  # why the script was not followed to its end
    failure: str | None = None  # what the script died of
    output: str = ""  # its last lines, if it failed
    obstacle: str = ""  # where the confinement stopped it, and the remedy
    setup_s: float = 0.0
    trial_s: float = 0.0  # from its first loop on


def observed(legs: Mapping[int, "Leg"], known: Paces, stopped_since: str) -> Observation:
    seen, results, filled = Observation(stopped_since=stopped_since), dict[int, Result | str](), set[int]()
    for number, leg in legs.items():
        seen.paces[number], results[number] = leg.measured(known.get(number), filled)
        seen.samples[number] = leg.samples()
    seconds = {number: pace.seconds() for number, pace in seen.paces.items()}
    pipelines = []
    for number in sorted(seconds, key=lambda number: -seconds[number]):
        result, pace = results[number], seen.paces[number]
        if isinstance(result, str):
            seen.summary = seen.summary or result
            continue
        seen.summary = seen.summary or (result.job or result.pipelines[0]).summary
        seen.data_faults = result.data_faults if seen.data_faults is None else seen.data_faults
        is_read_once = pace.epochs == 1 and not any(one.repeats for one in legs[number].inputs.values())
        if seconds[number] > (NO_GAIN - 1) * sum(seconds.values()):
            useful = frozenset(PERMISSIONS) - ({"cache"} if is_read_once else set())
            pipelines += [(one, useful) for one in result.pipelines]
    seen.choices = choices(pipelines)
    return seen
