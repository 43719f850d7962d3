"""What is usual for one loop: its model's step, the cost of a read, and the shapes of its elements."""

import math
import statistics
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import replace

from tfdata_doctor.collect.window.watched_loop import WatchedLoop
from tfdata_doctor.ledger import COMPILING_STEPS, Reader
from tfdata_doctor.result import Pause
from tfdata_doctor.thresholds import FIRM_STEPS

SHORTEST_PAUSE_S = 0.02
_RECENT_STEPS = 15
_FEWEST_STEPS = 3
_MOST_SHAPES = 4096
_STEPS_TO_SHOW_SHAPES = 100

# The device is waited for after this many steps in a row. The first wait only empties its queue.
_PROBE_STEPS = 6
_PROBE_GAPS_S = (5.0, 60.0)  # before the second probe, and before each later one
_STEPS_BETWEEN_PROBES = 300
_KEPT_TIMINGS = 3
_BEHIND = 0.1  # A model runs behind the host if this share of its step comes after the host's part.

# A slow input takes the cores from the model. So a few times it may fill its buffers first, and rest.
_RESTS = 6
_BUFFERED_STEPS = 4  # that follow a rest, the later ones with the CPU's caches warm again
_LONGEST_REST_S = 2.0
_WAITING = 0.25  # of the model's step, on average
_NOTABLE = 0.1  # of the model's step, to wait for a batch or to make one alone


class LoopStats:
    def __init__(self, loop: WatchedLoop) -> None:
        self.loop = loop
        self.steps = self.reads = 0
        self.model_s = self.wait_s = 0.0
        self.usual_s: float | None = None  # the host's time outside reads
        self.best_s = math.inf  # the lowest that it has been
        self.tolerance_s = SHORTEST_PAUSE_S  # more than this above usual is a pause
        self.model_step_s: float | None = None
        self.rides_along_at: int | None = None  # see Account.step
        self.new_shape_places: Counter[Pause] = Counter()
        self._recent: deque[float] = deque(maxlen=_RECENT_STEPS)
        self._with_new_shape: deque[float] = deque(maxlen=_RECENT_STEPS)
        self._quickest: list[float] = []
        self._after_rests: list[float] = []
        self._last_s = math.inf
        self._shapes: set[int] = set()
        self._quickest_read_s = self._quick_read_s = math.inf  # ever, and of late
        self._rests = self._rested_step = 0
        self._may_compete = True  # An input that keeps up may still slow the model, until a rest says no.
        self._probe: list[tuple[float, float]] = []
        self._timings: deque[float] = deque(maxlen=_KEPT_TIMINGS)
        self._probed_step = -1
        self._next_probe = (COMPILING_STEPS + 1, 0.0)

    @property
    def sees_waits(self) -> bool:
        """Not if it reads inside a graph, even after a look at its first element."""
        return 2 * self.reads >= max(self.steps, 1)

    @property
    def reader(self) -> Reader:
        shapes = len(self._shapes) or None
        quick_s = self._undisturbed_s + min(self._quickest_read_s, self.loop.read_floor_s)
        return replace(
            self.loop.reader,
            waits_known=self.sees_waits,
            model_step_s=self.model_step_s,
            quick_step_s=round(quick_s, 7) if quick_s < math.inf else None,
            shapes=shapes,
        )

    @property
    def _is_seen(self) -> bool:
        """The host sees all of a step's work."""
        return self.steps > FIRM_STEPS and self.sees_waits and not self.model_step_s

    @property
    def _undisturbed_s(self) -> float:
        """Where shapes vary, the quickest steps may have had less to do, so those after a rest count."""
        if not self._is_seen:
            return math.inf
        if len(self._shapes) <= 2:
            return max(self._quickest, default=math.inf)
        is_firm = len(self._after_rests) >= _FEWEST_STEPS and not self.recompiles
        return statistics.median(self._after_rests) if is_firm else math.inf

    @property
    def is_waiting(self) -> bool:
        return self.wait_s > _WAITING * self.steps * (self.usual_s or math.inf)

    @property
    def wants_rests(self) -> bool:
        keeps_up = self.wait_s < _NOTABLE * self.steps * (self.usual_s or 0.0)
        may_compete = keeps_up and self._may_compete and self.loop.reader.uses_tfdata
        return self._rests < _RESTS and (self.is_waiting or may_compete) and self._is_seen

    def take_rest(self) -> float:
        """For how long at most this step lets its input work on, once it has its element."""
        if not self.wants_rests or self.steps <= self._rested_step + _BUFFERED_STEPS:
            return 0.0
        self._rests, self._rested_step = self._rests + 1, self.steps
        steps = _BUFFERED_STEPS if self.is_waiting else 1  # Buffers that were full lack only this element.
        return min(steps * (self.wait_s / self.steps + (self.usual_s or 0.0)), _LONGEST_REST_S)

    def learn_rest(self, busy_s: float, idle_s: float) -> None:
        """An input that cannot have filled its buffers so soon takes no core from the model.

        It may be waiting for storage, and each further rest would then hide some of that wait.
        """
        if busy_s < idle_s / 2 and self.wait_s / self.steps > idle_s:
            self._rests = _RESTS
        self._may_compete = busy_s > _NOTABLE * (self.usual_s or 0.0)

    def learn_step(self, work_s: float, *, new_shape: bool, fresh: bool = False) -> None:
        if not fresh:  # The last batch of a pass may be smaller.
            self._quickest = sorted([*self._quickest, self._last_s])[:_FEWEST_STEPS]
        self._last_s = work_s
        if self.steps == self._rested_step:
            self._after_rests.append(work_s)
        if new_shape:
            self._with_new_shape.append(work_s)
            return
        self._recent.append(work_s)
        count = len(self._recent)
        if count >= _FEWEST_STEPS and (count < _RECENT_STEPS or self.steps % 4 == 0):
            ordered = sorted(self._recent)
            self.usual_s = usual = ordered[(count - 1) // 2]
            self.best_s = min(self.best_s, usual)
            # Steps that always vary, as with the length of sequences, are no pauses.
            self.tolerance_s = max(SHORTEST_PAUSE_S, usual / 2, 4 * (ordered[(count - 1) * 3 // 4] - usual))

    def floor_of_read(self, seconds: float) -> float:
        """The part of a read that is the call's own cost, judged by the quickest reads of late."""
        self._quickest_read_s = min(seconds, self._quickest_read_s)
        self._quick_read_s = min(seconds, 1.02 * self._quick_read_s + 1e-7)
        return min(1.5 * self._quick_read_s, self.loop.read_floor_s, self.usual_s or 0.0)

    def is_new_shape(self, shape: Hashable) -> bool:
        new = (key := hash(shape)) not in self._shapes
        if new and len(self._shapes) < _MOST_SHAPES:
            self._shapes.add(key)
        return new

    @property
    def has_many_shapes(self) -> bool:
        """Or may yet have. A smaller last batch makes two."""
        return len(self._shapes) > 2 or self.steps < _STEPS_TO_SHOW_SHAPES

    @property
    def recompiles(self) -> bool:
        """Whether steps with a new shape take far longer than the others, as a rule."""
        new, known_s = list(self._with_new_shape), self.known_shape_s
        if known_s is None or len(new) < _FEWEST_STEPS:
            return False
        margin_s = SHORTEST_PAUSE_S / 4 if self.usual_s else known_s + SHORTEST_PAUSE_S
        return statistics.median(new) > 2 * known_s + margin_s

    @property
    def known_shape_s(self) -> float | None:
        """A usual step. Where nearly every shape is new, one or two steps must do for that."""
        return self.usual_s or max(list(self._recent), default=None)

    def wants_probe(self, now: float) -> bool:
        return self.steps >= self._next_probe[0] and now >= self._next_probe[1]

    def learn_probe(self, now: float, host_s: float, device_s: float | None) -> None:
        """The device went on for `device_s` after the host's part of a step. None: there is no device."""
        if self.steps != self._probed_step + 1:
            self._probe.clear()
        self._probed_step = self.steps
        self._probe.append((host_s, device_s or 0.0))
        if device_s is not None and len(self._probe) < _PROBE_STEPS:
            return
        probe = self._probe[1:] or self._probe
        step_s = statistics.median(map(sum, probe))
        behind = statistics.median(device for _, device in probe) > _BEHIND * step_s
        # A disturbance only ever makes a timing longer, and one that is too long would hide real waits.
        self._timings.extend([step_s] * behind)
        self.model_step_s = min(self._timings) if behind else None
        self._next_probe = (self.steps + _STEPS_BETWEEN_PROBES, now + _PROBE_GAPS_S[self._next_probe[1] > 0])
