"""Running sums of a loop's time and of a period's, and their stored form."""

from dataclasses import dataclass, field, replace

from tfdata_doctor.collect.accounting.loop_stats import LoopStats
from tfdata_doctor.ledger import Period, Phase, by_place
from tfdata_doctor.result import Pause

SOMEWHERE = Pause(0.0, 0)  # A pause with no time stands for its place.
_MOST_PLACES = 8


@dataclass(slots=True)
class LoopSum:
    steps: int = 0
    model_s: float = 0.0
    wait_s: float = 0.0
    start_s: float = 0.0
    restart_s: float = 0.0
    host_wait_s: float = 0.0
    # Parts of `model_s` that can be judged only later, once a usual step is known.
    first_steps: int = 0
    first_s: float = 0.0
    new_shape_steps: int = 0
    new_shape_s: float = 0.0

    def __iadd__(self, other: "LoopSum") -> "LoopSum":
        for name in self.__slots__:  # type: ignore[attr-defined, unused-ignore]
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self

    def __add__(self, other: "LoopSum") -> "LoopSum":
        return replace(self).__iadd__(other)

    def judged(self, stats: LoopStats) -> tuple[Phase, Pause | None]:
        usual_s = max(stats.known_shape_s or 0.0, stats.model_step_s or 0.0)
        compile_s = max(self.first_s - self.first_steps * usual_s, 0.0) if usual_s else 0.0
        again_s = max(self.new_shape_s - self.new_shape_steps * usual_s, 0.0) if stats.recompiles else 0.0
        model_s = self.model_s - compile_s - again_s
        times = (model_s, self.wait_s, self.start_s, self.restart_s, compile_s, self.host_wait_s)
        phase = Phase(self.steps, *(round(max(seconds, 0.0), 6) for seconds in times))
        if not again_s:
            return phase, None
        places = stats.new_shape_places.copy()
        place = max(places, key=places.__getitem__, default=SOMEWHERE)
        return phase, replace(place, seconds=round(again_s, 6), count=self.new_shape_steps, recompiles=True)


@dataclass
class PeriodSum:
    start: float
    epoch: int = 1
    epochs: int = 0
    training: LoopSum = field(default_factory=LoopSum)
    validation: LoopSum = field(default_factory=LoopSum)
    pauses: list[Pause] = field(default_factory=list)
    collector_s: float = 0.0
    profiled_s: float = 0.0

    def add_pause(self, place: Pause, seconds: float) -> None:
        self.pauses = _at_few_places([*self.pauses, replace(place, seconds=seconds, count=1)])

    def __add__(self, later: "PeriodSum") -> "PeriodSum":
        return PeriodSum(
            self.start,
            self.epoch,
            self.epochs + later.epochs,
            self.training + later.training,
            self.validation + later.validation,
            _at_few_places(self.pauses + later.pauses),
            self.collector_s + later.collector_s,
            self.profiled_s + later.profiled_s,
        )

    def judged(self, origin: float, end: float, training: LoopStats, validation: LoopStats | None) -> Period:
        trained, recompiling = self.training.judged(training)
        validated, more = self.validation.judged(validation) if validation else (Phase(), None)
        return Period(
            round(self.start - origin, 6),
            round(end - origin, 6),
            self.epoch,
            self.epochs,
            trained,
            validated if validated.seconds else None,
            tuple(by_place([*self.pauses, *filter(None, (recompiling, more))])),
            round(self.collector_s, 6),
            round(self.profiled_s, 6),
        )


def _at_few_places(pauses: list[Pause]) -> list[Pause]:
    ranked = by_place(pauses)
    rest = (Pause(pause.seconds, pause.count) for pause in ranked[_MOST_PLACES - 1 :])
    return by_place([*ranked[: _MOST_PLACES - 1], *rest])
