"""Take the hooks' news on the script's thread: book it, and have windows opened where it points."""

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec

from tfdata_doctor.collect.accounting.device import wait_for_devices, wait_for_threads
from tfdata_doctor.collect.accounting.time_account import Account, Wait
from tfdata_doctor.collect.backlog import ENDED, FREED, GOT, MADE, READ, STEP, Backlog
from tfdata_doctor.collect.controller import Controller
from tfdata_doctor.collect.listener import Listener
from tfdata_doctor.collect.readings import Readings
from tfdata_doctor.collect.sizes import Outline
from tfdata_doctor.collect.window.policy import ANY_LOOP
from tfdata_doctor.collect.window.unexplained_loss import UnexplainedLoss
from tfdata_doctor.collect.window.watched_loop import Rank, WatchedLoop
from tfdata_doctor.failures import only_warn, raised_by_signal_handler, warn
from tfdata_doctor.thresholds import FIRM_STEPS

_BACKLOG_S = 0.25
_END_OF_DATA = ("StopIteration", "OutOfRangeError")

Arguments = ParamSpec("Arguments")


def _harmless(
    method: Callable[Concatenate["Watcher", Arguments], None],
) -> Callable[Concatenate["Watcher", Arguments], None]:
    """Like `only_warn`, but cheap enough for every step, and it warns once."""

    @functools.wraps(method)
    def guarded(watcher: "Watcher", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if watcher.failed:
            return watcher.backlog.events.clear()
        try:
            method(watcher, *args, **kwargs)
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            watcher.failed = True
            warn("The job is no longer watched, and the script carries on", error)

    return guarded


class _ThisThread(threading.local):
    """Inside `with`, whatever is read is part of another read, or is ours."""

    reading = 0  # how many such blocks it is in
    stepping: WatchedLoop | None = None  # the loop of `fit` whose batch is running

    def __enter__(self) -> None:
        self.reading += 1

    def __exit__(self, *_: object) -> None:
        self.reading -= 1


class Watcher:
    controller: Controller

    def __init__(self, listener: Listener | None = None) -> None:
        self.listener, self.here = listener or Listener(), _ThisThread()
        self.account = Account(time.perf_counter())
        self.unexplained = UnexplainedLoss(self.account.progress, self.account.origin)
        self.lock = threading.RLock()  # for those two; never held while waiting for another thread
        self.iterators: dict[WatchedLoop, tuple[weakref.ref[Any], Outline]] = {}
        self.thread = threading.get_ident()  # that took the last step
        self.backlog = Backlog()
        self.readings = Readings()
        self.failed = False
        _watchers.add(self)
        self._backlog_counts = False  # toward warm-up
        self._rest_s = 0.0  # after the next read
        self._training = self.account.training  # as `unexplained` knows it
        self._teardowns: list[tuple[float, float]] = []
        self._teardown_is = Wait.START  # of the pass that is under way, or of the next

    @property
    def lost_s(self) -> float:
        self.catch_up()
        return sum(progress.wait_s + progress.start_s for progress in self.account.progress)

    @property
    def sees_waits(self) -> bool:
        return bool(self.account.training and self.account.training.sees_waits)

    def is_established(self, loop: WatchedLoop) -> bool:
        return self.account.is_training(loop) and loop.rank is Rank.WORKS and loop.reads >= FIRM_STEPS

    def reads_from(self, loop: WatchedLoop, iterator: weakref.ref[Any], outline: Outline | None) -> None:
        if outline:
            self.iterators[loop] = (iterator, outline)
            if outline.caches and not loop.reader.caches:
                loop.reader = replace(loop.reader, caches=True)

    def data_for(self, loop: WatchedLoop, data: Any) -> Any:
        with self.here:
            return self.listener.data_for(loop, data)

    def may_be_over(self) -> None:
        self.controller.policy.may_be_over = True

    def epoch_ended(self) -> None:
        self.backlog.close()
        self.catch_up()
        self.account.epoch_ended = True

    @_harmless
    def catch_up(self) -> None:
        """Book the backlog. Any thread may."""
        with self.lock:
            while self.backlog.events:
                self._book(*self.backlog.events.popleft())

    def _book(self, event: int, start: float, end: float, kind: Wait, shape: Hashable) -> None:
        account, policy, stats = self.account, self.controller.policy, self.account.stepping
        if event == FREED:
            self._teardowns.append((start, end))
            return
        if self._teardowns:
            self._book_teardowns()
        if event == STEP and stats:
            stats.loop.note_read(start)
            account.step(stats.loop, start, fresh=False)
            if self._backlog_counts:
                policy.count_step(ANY_LOOP, start)
        elif event == READ:
            account.reading_since, policy.may_be_over = start, False
        elif event in (GOT, ENDED, MADE):
            account.waited(start, end, kind)
            self._teardown_is = kind if kind is Wait.RESTART and event != MADE else self._teardown_is
            if stats and event != MADE:
                stats.loop.last_read_end, policy.may_be_over = end, True
        if event == ENDED:
            account.found_the_end()
        if shape is not None:
            account.got_shape(shape)

    @_harmless
    def before_pass(self, loop: WatchedLoop) -> None:
        """A new iterator is about to be made. A window that is to show its start must open now."""
        self.backlog.close()
        self.catch_up()
        validation, policy = self._validates(loop), self.controller.policy
        self._book_teardowns()
        self._teardown_is, policy.pass_begins = Wait.NEXT_START, True
        if policy.in_further_window:
            policy.length = self.unexplained.length(validation, time.perf_counter())
            self._give_turn(None)
        with self.lock:
            policy.wants_another = self.unexplained.before_pass(
                validation,
                time.perf_counter(),
                caches=loop.reader.caches,
                sees_waits=self.sees_waits,
                free=policy.is_free and loop.reader.uses_tfdata,
            )
        if policy.end_rest(time.perf_counter()) or policy.wants_another:
            self._give_turn(None)

    def step(self, loop: WatchedLoop, *, fresh: bool, counts: bool = True, traced: bool = False) -> None:
        """`counts`: toward warm-up and the first window. `traced`: it is no step yet, but a graph's loop."""
        now = time.perf_counter()
        self.catch_up()
        if not traced:
            self.listener.before_step(loop, fresh=fresh)
            loop.note_read(now)
        self._step(loop, fresh, counts)

    @_harmless
    def _step(self, loop: WatchedLoop, fresh: bool, counts: bool) -> None:
        account, policy, now = self.account, self.controller.policy, time.perf_counter()
        self._book_teardowns()
        self._teardown_is, policy.pass_begins = Wait.START, fresh
        if (ending := account.stepping) and ending.wants_probe(now) and not policy.in_window:
            self._probe(now)
        if not (loop.timed and loop.reads > 1):  # A graph's window goes by the clock, whatever its calls do.
            self._consider_window(loop, now, fresh=fresh, counts=counts)
        with self.lock:
            training, self.thread = self._training, threading.get_ident()
            account.step(loop, now := time.perf_counter(), fresh=fresh)
            if account.training is not training:
                self.unexplained.begin_training(now)
            if fresh or account.training is not training:
                self.unexplained.note_cache(account.validating, caches=loop.reader.caches)
            self._training = account.training
            if (stats := account.stepping) and not (fresh or account.profiling or self.controller.closed):
                self._rest_s = stats.take_rest()
        self._open_backlog(loop, now, counts)

    def _consider_window(self, loop: WatchedLoop, now: float, *, fresh: bool, counts: bool) -> None:
        validation, policy = self._validates(loop), self.controller.policy
        if policy.in_further_window:
            policy.length = self.unexplained.length(validation, now)
        elif not fresh:
            free = policy.is_free and loop.reader.uses_tfdata
            policy.wants_another = self.unexplained.before_step(validation, now, free=free)
        if counts or policy.has_window:
            self._give_turn(loop if counts else None, steps=True)

    def _open_backlog(self, loop: WatchedLoop, now: float, counts: bool) -> None:
        backlog, stats = self.backlog, self.account.stepping
        if backlog.loop is not loop:
            backlog.close()
        steady = stats and stats.loop is loop and stats.steps > FIRM_STEPS and not stats.wants_probe(now)
        if stats and steady and not loop.timed and (self.controller.closed or not stats.wants_rests):
            backlog.loop, backlog.shapes, self._backlog_counts = loop, stats.has_many_shapes, counts
            backlog.room, backlog.until = self.controller.policy.idle_steps, now + _BACKLOG_S
        else:
            backlog.close()

    def read(self, kind: Wait, original: Callable[[], Any], at_end: int = ENDED) -> Any:
        """Time a read. At the end of the data, `at_end` is the event."""
        start, element = time.perf_counter(), None
        self.backlog.events.append((READ, start, start, kind, None))
        try:
            with self.here:
                element = original()
        except BaseException as error:  # Ctrl-C mostly lands here if the input is slow, and ends no epoch.
            at_end = at_end if type(error).__name__ in _END_OF_DATA else GOT
            raise
        finally:
            self.backlog.add(at_end if element is None else GOT, start, kind, element)
        if self._rest_s:
            self._rest()
        return element

    @_harmless
    def _rest(self) -> None:
        start, longest_s, self._rest_s = time.perf_counter(), self._rest_s, 0.0
        with self.lock:
            self.catch_up()
            self.account.reading_since = start  # It is no pause of the script's.
        idle_s = wait_for_threads(longest_s)
        with self.lock:
            self.account.reading_since = None
            self.account.rested(start, time.perf_counter(), idle_s)

    def _book_teardowns(self) -> None:
        """Only once the job goes on. Its last teardown is part of its closing."""
        with self.lock:
            while self._teardowns and self.account.stepping:
                self.account.waited(*self._teardowns.pop(0), self._teardown_is, is_read=False)

    def _validates(self, loop: WatchedLoop) -> bool:
        training = self.account.training
        return training is not None and training.loop is not loop and loop.known_rank is not Rank.FIT

    def _give_turn(self, loop: WatchedLoop | None, *, steps: bool = False) -> None:
        start = time.perf_counter()
        if self.controller.step(loop, counts=steps):
            self.controller.policy.wants_another = False
            with self.lock:
                self.account.held(start, time.perf_counter())

    def _probe(self, start: float) -> None:
        device_s = None
        with only_warn(None):  # A computation that has failed will raise again where the script uses it.
            device_s = wait_for_devices()
        with self.lock:
            self.account.probed(start, time.perf_counter() if device_s is not None else start, device_s)


_watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()


def _leave_forked_child_alone() -> None:
    """One of our threads may have held the lock, and is not there to release it."""
    for watcher in _watchers:
        watcher.failed = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_forked_child_alone)
