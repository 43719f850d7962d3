"""What the ledger adds to each window, noted on the profiler's thread while the script runs."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tfdata_doctor import machine
from tfdata_doctor.collect.accounting.places import place_of
from tfdata_doctor.collect.profiler_session import RecordedTrace
from tfdata_doctor.collect.sizes import Size, sizes_in
from tfdata_doctor.collect.watcher import Watcher
from tfdata_doctor.collect.window.policy import Extent
from tfdata_doctor.collect.window.schedule import FEWEST_DENSE_STEPS, TARGET_BYTES
from tfdata_doctor.context import cores_in_use
from tfdata_doctor.result import Window
from tfdata_doctor.thresholds import FIRM_STEPS, SLOW_START_S

_SIZES_INTERVAL_S = 0.5  # A stage that has finished is no longer counted, so one look would miss some.
_PACE_S = 1.0  # The pace with no profiler is timed after a window.
_LONGEST_PACE_S = 60.0
_RECENT_S = 0.01  # No pause has begun this soon after a step or a read.
_SPARE_CORE = 0.9
_MUCH = 1 / 3  # of a recording


@dataclass
class _PaceTiming:
    start: float
    steps: int
    seconds: float


class WindowNotes:
    def __init__(self, watcher: Watcher, amend: Callable[[dict[str, Any]], None]) -> None:
        """`amend` adds facts to the context of the last window."""
        self._watcher, self._amend = watcher, amend
        self._sizes: dict[str, Size] = {}
        self._opened = self._sized = 0.0
        self.paging_s = 0.0  # in all recordings
        self.has_spare_core = True  # during the last recording
        self._timing: _PaceTiming | None = None
        self._slow_start: object = None  # the loop of which the last recording that was kept showed one

    @property
    def is_timing(self) -> bool:
        return self._timing is not None

    def opened(self, now: float) -> None:
        watcher = self._watcher
        self.finish_timing()
        with watcher.lock:
            watcher.account.profiling, self._opened, self._sized = True, now, now
            further = watcher.controller.policy.in_further_window
            watcher.unexplained.opened(now, further=further, validation=watcher.account.validating)

    def closed(self, trace: RecordedTrace, kept: Extent | None) -> RecordedTrace | None:
        """Return the trace with our notes, or None if it is not worth keeping."""
        watcher, start, end = self._watcher, self._opened, self._opened + trace.seconds
        account, unexplained = watcher.account, watcher.unexplained
        in_use, _ = cores_in_use(trace.cpu.samples) or (0, 0)
        self.has_spare_core = machine.usable_cores() - in_use >= _SPARE_CORE
        self.paging_s += trace.paging_share * trace.seconds
        with watcher.lock:
            watcher.catch_up()
            account.profiling = False
            if not kept or (kept.complete and not unexplained.closed(end, sees_waits=watcher.sees_waits)):
                return None
            trained, validated = unexplained.seen(False), unexplained.seen(True)
            label = ("training" if kept.steps else "validation") if kept.complete else "warm-up"
            window = Window(
                "",
                unexplained.label or label,
                round(start - account.origin, 6),
                round(end - account.origin, 6),
                trained.steps if account.training and not account.training.loop.timed else kept.steps,
                validated.steps,
                trained.passes,
                unexplained.fills_cache,
            )
            facts = {"validation_s": account.validation_spans(start, end), **self._model_step()}
        if kept.complete and trained.steps > validated.steps and watcher.sees_waits:
            self._timing = _PaceTiming(time.perf_counter(), account.steady_steps, account.steady_s)
        self._note_sizes()
        # A short job may begin no further pass, so no later window would show it again.
        keeps_last = not kept.steps or (
            self._slow_start is not None and self._slow_start is account.training and not trained.passes
        )
        is_slow = trained.start_s > max(SLOW_START_S, _MUCH * trace.seconds, trained.wait_s)
        self._slow_start = account.training if is_slow and trace.size <= 2 * TARGET_BYTES else None
        if self._slow_start and trained.steps >= FEWEST_DENSE_STEPS:
            watcher.controller.policy.has_slow_start = True
        return replace(trace, window=window, facts=facts, sizes=dict(self._sizes), keeps_last=keeps_last)

    def tick(self) -> None:
        watcher, now = self._watcher, time.perf_counter()
        account = watcher.account
        if now - watcher.backlog.newest > _RECENT_S:
            with watcher.lock:
                watcher.catch_up()
                place = place_of(watcher.thread) if account.is_overdue(now) else None
                if place and not watcher.backlog.events:  # Or the next step has begun meanwhile.
                    account.saw(place)
        if account.profiling and now - self._sized > _SIZES_INTERVAL_S:
            self._note_sizes()
        if timing := self._timing:
            seconds, steps = now - timing.start, account.steady_steps - timing.steps
            if seconds > (_PACE_S if steps >= FIRM_STEPS else _LONGEST_PACE_S):
                self.finish_timing()

    def finish_timing(self) -> None:
        timing, self._timing = self._timing, None
        account = self._watcher.account
        if timing and (steps := account.steady_steps - timing.steps) >= FIRM_STEPS:
            step_s = (account.steady_s - timing.seconds) / steps
            self._amend({"unprofiled_step_s": round(step_s, 7), **self._model_step()})

    def _model_step(self) -> dict[str, Any]:
        training = self._watcher.account.training
        # Where the reads are hidden, the step that was timed holds them too.
        return {"model_step_s": training.model_step_s} if training and training.sees_waits else {}

    def _note_sizes(self) -> None:
        self._sized = time.perf_counter()
        for reference, outline in list(self._watcher.iterators.values()):
            iterator = reference()
            for label, size in sizes_in(iterator, outline).items() if iterator is not None else ():
                before = self._sizes.get(label, size)
                buffered_bytes = max(size.buffered_bytes, before.buffered_bytes)
                self._sizes[label] = Size(size.element_bytes or before.element_bytes, buffered_bytes)
