"""A faulty pipeline, the rule that should mend it, and how to run it with and without that advice."""

import contextlib
import inspect
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import tfdata_doctor
from tfdata_doctor.calls.recording.naming import naming

PAIRED_RUNS = 3
TIMED_S = 0.5


@dataclass(frozen=True)
class Trial:
    """`build()` is the faulty pipeline, which our patch mends.

    Where the advice is no edit, `build` takes the finding's settings and follows it, or None for the fault.
    """

    name: str
    build: Callable
    rule: str | None  # None: it needs no advice
    step_s: float = 0.002  # the model's time per step
    steps: int = 20  # in the capture
    warmup: int = 12
    whole_loop: bool = False  # The fault is a stall, so time exactly the steps that were captured.
    setting: Callable = lambda settings: contextlib.nullcontext()  # what the job runs on
    held_out: bool = False

    @property
    def follows_advice(self):
        return bool(inspect.signature(self.build).parameters)

    def batches(self, settings):
        """An epoch loop: a dataset that ends is started again."""
        dataset = self.build(settings) if self.follows_advice else self.build()
        return itertools.chain.from_iterable(itertools.repeat(dataset))

    def train(self, batches, steps):
        for _ in range(steps):
            next(batches)
            time.sleep(self.step_s)

    def record(self, logdir):
        with self.setting(None), naming():  # as `tfdata-doctor run` does
            batches = self.batches(None)
            self.train(batches, self.warmup)
            with tfdata_doctor.profile(logdir):
                self.train(batches, self.steps)

    def seconds_per_step(self, settings):
        with self.setting(settings):
            batches = self.batches(settings)
            self.train(batches, self.warmup)
            start, steps = time.perf_counter(), 0
            while not steps or (not self.whole_loop and time.perf_counter() - start < TIMED_S):
                self.train(batches, self.steps)
                steps += self.steps
            return (time.perf_counter() - start) / steps

    def measured_speedup(self, changed, settings):
        """`changed` is this trial, or its patched copy."""
        pairs = (self.seconds_per_step(None) / changed.seconds_per_step(settings) for _ in range(PAIRED_RUNS))
        return statistics.median(pairs)


def trial_list(**shared):
    """Return a list of trials and the decorator that appends to it."""
    trials = []

    def trial(rule, **details):
        def register(build):
            trials.append(Trial(build.__name__, build, rule, **shared | details))
            return build

        return register

    return trials, trial
